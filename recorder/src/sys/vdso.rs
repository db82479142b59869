//! The vdso, which the kernel maps into every process.

use bytes::Bytes;

/// The ELF image of our own vdso, which is the same in every 64-bit process.
pub fn own_vdso() -> Option<Bytes> {
    // SAFETY: the call takes no pointer, and only reads the auxiliary vector.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const u8;
    if start.is_null() {
        return None;
    }
    // SAFETY: `AT_SYSINFO_EHDR` is the address of the vdso's `Elf64_Ehdr`, which has 64 bytes.
    let header = unsafe { start.cast::<[u8; 64]>().read() };
    let e_shoff = usize::from_ne_bytes(*header[0x28..].first_chunk()?);
    let e_shentsize = u16::from_ne_bytes(*header[0x3a..].first_chunk()?);
    let e_shnum = u16::from_ne_bytes(*header[0x3c..].first_chunk()?);
    let file_size = e_shoff + usize::from(e_shnum) * usize::from(e_shentsize);
    let size = file_size.next_multiple_of(procfs::page_size() as usize);
    // SAFETY: the kernel maps the whole file, which ends with its section headers, in whole pages.
    // They stay readable and unchanged for as long as the process runs.
    Some(Bytes::from_static(unsafe { std::slice::from_raw_parts(start, size) }))
}

#[cfg(test)]
mod tests {
    use procfs::process::{MMapPath, Process};

    #[test]
    fn the_vdso_is_where_procfs_shows_it() {
        let maps = Process::myself().unwrap().maps().unwrap();
        let (start, end) = maps.iter().find(|it| it.pathname == MMapPath::Vdso).unwrap().address;
        let vdso = super::own_vdso().unwrap();
        assert_eq!((vdso.as_ptr() as u64, vdso.len() as u64), (start, end - start));
    }
}
