//! Recording options that the command line must parse on any OS, since a macOS or Windows desktop
//! passes them to a phone.

/// The most bytes of stack that the kernel copies for one sample.
pub const MAX_STACK_COPY: u32 = 65528;

/// How user stacks are unwound: the value of `--call-graph`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// With DWARF unwind tables, from a copy of the stack. The value is the copy's size in bytes, a
    /// multiple of 8. `None` leaves the size to the recorder.
    Dwarf(Option<u32>),
    /// By the kernel, which follows frame pointers.
    FramePointers,
}

/// Parses a list of CPU numbers such as `0,2-3`. Returns `None` if it is malformed.
pub fn parse_cpu_list(list: &str) -> Option<Vec<u32>> {
    let mut cpus = Vec::new();
    for part in list.trim().split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = first.parse::<u16>().ok()?..=last.parse().ok()?;
        cpus.extend(Some(range).filter(|it| !it.is_empty())?.map(u32::from));
    }
    Some(cpus)
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_numbers_may_have_gaps() {
        assert_eq!(super::parse_cpu_list("0,2-3\n"), Some(vec![0, 2, 3]));
        assert_eq!(super::parse_cpu_list("0-"), None);
        assert_eq!(super::parse_cpu_list("0,3-1"), None);
    }
}
