//! A walk for those who have time: it waits for any table that it needs.

use ringtap_proto::record::UserState;
use ringtap_proto::{Cut, Verdict};

use super::{Ending, Memory, Patience, Scene, StackPage, Trail, Walker};
use crate::address_space::AddressSpace;
use crate::jit::JitCode;

impl Walker {
    pub fn walk_patiently(
        &mut self,
        space: &AddressSpace,
        jit: Option<&JitCode>,
        user: &UserState<'_>,
        pages: &[StackPage<Vec<u8>>],
        trail: &mut Trail<'_>,
    ) -> Ending {
        let memory = Memory::new(self.arch, user, &pages);
        let scene = Scene { space, memory, jit, patience: Patience::Wait };
        self.walk(&scene, user, trail).unwrap_or(Verdict::Cut(Cut::ImageUnreadable).into())
    }
}
