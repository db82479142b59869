mod android;
mod android_input;
mod art;
mod attaching;
mod bad_input;
mod containers;
mod converting;
mod crashes;
mod deep_stacks;
mod events;
mod formats;
mod frames;
mod generated_code;
mod guest;
mod imports;
mod long_runs;
mod names;
mod off_cpu;
mod oracle;
mod overload;
mod permissions;
mod processes;
mod runtimes;
mod stacks;
mod stopping;
mod stress;
mod stripped;

pub fn all() -> Vec<libtest_mimic::Trial> {
    let modules = [
        formats::cases,
        stacks::cases,
        frames::cases,
        oracle::cases,
        deep_stacks::cases,
        names::cases,
        stripped::cases,
        generated_code::cases,
        runtimes::cases,
        processes::cases,
        attaching::cases,
        containers::cases,
        events::cases,
        off_cpu::cases,
        converting::cases,
        imports::cases,
        long_runs::cases,
        crashes::cases,
        overload::cases,
        stress::cases,
        stopping::cases,
        permissions::cases,
        bad_input::cases,
        guest::cases,
        art::cases,
        android::cases,
        android_input::cases,
    ];
    modules.iter().flat_map(|cases| cases()).collect()
}

/// The stack of `chain.c`.
const CHAIN: &[&str] = &["inner", "middle", "outer", "main"];
