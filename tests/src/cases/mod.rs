mod bad_input;
mod formats;
mod guest;
mod names;
mod permissions;
mod processes;
mod stacks;
mod stopping;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let modules = [
        formats::cases,
        stacks::cases,
        names::cases,
        processes::cases,
        stopping::cases,
        permissions::cases,
        bad_input::cases,
        guest::cases,
    ];
    modules.iter().flat_map(|cases| cases()).collect()
}

/// The stack of `chain.c`.
const CHAIN: &[&str] = &["inner", "middle", "outer", "main"];
