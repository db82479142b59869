use crate::harness::cases;

cases![];
