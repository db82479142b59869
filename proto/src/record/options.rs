//! What can be asked of the kernel. A desktop of any kind asks it of a phone.

/// The most bytes of stack that the kernel copies for one sample.
pub const MAX_STACK_COPY: u32 = 65528;

/// How stacks are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallGraph {
    /// By unwind tables, from a copy of this many bytes of the stack (a multiple of 8).
    Dwarf(Option<u32>),
    /// By the kernel, along frame pointers.
    FramePointers,
}

/// The CPUs in a list such as `0,2-3`.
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
