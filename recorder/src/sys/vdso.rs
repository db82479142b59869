//! The vdso, which the kernel maps into every process.

use bytes::Bytes;

/// The ELF image of our own vdso, which is the same in every 64-bit process.
pub fn own_vdso() -> Option<Bytes> {
    // SAFETY: the call takes no pointer, and only reads the auxiliary vector.
    let start = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as *const u8;
    if start.is_null() {
        return None;
    }
    // SAFETY: `AT_SYSINFO_EHDR` is the page-aligned address of the vdso's ELF header.
    let header = unsafe { start.cast::<libc::Elf64_Ehdr>().read() };
    let section_headers = usize::from(header.e_shnum) * usize::from(header.e_shentsize);
    let file_size = header.e_shoff as usize + section_headers;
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
