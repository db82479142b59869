mod attaching;
mod bad_input;
mod containers;
mod converting;
mod crashes;
mod events;
mod formats;
mod guest;
mod long_runs;
mod names;
mod off_cpu;
mod overload;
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
        attaching::cases,
        containers::cases,
        events::cases,
        off_cpu::cases,
        converting::cases,
        long_runs::cases,
        crashes::cases,
        overload::cases,
        stopping::cases,
        permissions::cases,
        bad_input::cases,
        guest::cases,
    ];
    modules.iter().flat_map(|cases| cases()).collect()
}

/// The stack of `chain.c`.
const CHAIN: &[&str] = &["inner", "middle", "outer", "main"];
