//! The machine's CPUs, by number. The numbers can have gaps.

use std::{fs, io};

use ringtap_proto::record::parse_cpu_list;

use crate::error::Error;

pub fn online() -> Result<Vec<u32>, Error> {
    read_list("online")
}

/// The online CPUs, and those that are offline but could come online.
pub fn present() -> Result<Vec<u32>, Error> {
    read_list("present")
}

/// Checks that all of the CPUs that the user has `chosen` exist, and that at least one is online.
pub fn check_choice(chosen: &[u32]) -> Result<(), Error> {
    let (online, present) = (online()?, present()?);
    if let Some(&cpu) = chosen.iter().find(|cpu| !present.contains(cpu)) {
        return Err(Error::NoSuchCpu(cpu));
    }
    if !chosen.iter().any(|cpu| online.contains(cpu)) {
        return Err(Error::OfflineCpus);
    }
    Ok(())
}

fn read_list(name: &str) -> Result<Vec<u32>, Error> {
    let list = fs::read_to_string(format!("/sys/devices/system/cpu/{name}"));
    let cpus = list.and_then(|list| parse_cpu_list(&list).ok_or(io::ErrorKind::InvalidData.into()));
    cpus.map_err(Error::system("list the CPUs in /sys/devices/system/cpu"))
}
