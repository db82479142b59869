mod advice;
mod android;
mod android_input;
mod android_releases;
mod annotating;
mod apple_formats;
mod art;
mod attaching;
mod bad_input;
mod containers;
mod converting;
mod crashes;
mod debug_info;
mod deep_stacks;
mod events;
mod firefox;
mod formats;
mod frames;
mod gate;
mod generated_code;
mod go;
mod guest;
mod guides;
mod hotspot;
mod imports;
mod java_names;
mod kernels;
mod labels;
mod language_frames;
mod long_runs;
mod names;
mod no_tables;
mod node;
mod off_cpu;
mod opening;
mod oracle;
mod oracle_32_bit;
mod origins;
mod overload;
mod overwritten;
mod page;
mod perf_files;
mod periods;
mod permissions;
mod pictures;
mod pprof;
mod processes;
mod programs_32_bit;
mod pushing;
mod python;
mod real_art;
mod released;
mod remapped_code;
mod reports;
mod runtimes;
mod service;
mod shaping;
mod stack_lists;
mod stacks;
mod stopping;
mod stress;
mod stripped;
mod studio;
mod symbol_advice;
mod symbol_servers;
mod symbolizing;
mod text_formats;
mod top;
mod unsampled;
mod waits;

pub fn all() -> Vec<crate::harness::Case> {
    let modules = [
        // The longest cases start first, so that neither thread is idle at the end.
        android_releases::cases,
        android::cases,
        android_input::cases,
        released::cases,
        formats::cases,
        stacks::cases,
        frames::cases,
        no_tables::cases,
        oracle::cases,
        oracle_32_bit::cases,
        programs_32_bit::cases,
        deep_stacks::cases,
        names::cases,
        stripped::cases,
        generated_code::cases,
        remapped_code::cases,
        runtimes::cases,
        node::cases,
        python::cases,
        hotspot::cases,
        go::cases,
        processes::cases,
        attaching::cases,
        containers::cases,
        overwritten::cases,
        unsampled::cases,
        events::cases,
        off_cpu::cases,
        waits::cases,
        top::cases,
        gate::cases,
        converting::cases,
        imports::cases,
        text_formats::cases,
        stack_lists::cases,
        apple_formats::cases,
        periods::cases,
        pprof::cases,
        firefox::cases,
        perf_files::cases,
        studio::cases,
        reports::cases,
        annotating::cases,
        shaping::cases,
        pictures::cases,
        page::cases,
        symbolizing::cases,
        debug_info::cases,
        symbol_advice::cases,
        symbol_servers::cases,
        origins::cases,
        opening::cases,
        language_frames::cases,
        long_runs::cases,
        pushing::cases,
        labels::cases,
        service::cases,
        crashes::cases,
        overload::cases,
        stress::cases,
        stopping::cases,
        permissions::cases,
        advice::cases,
        bad_input::cases,
        guest::cases,
        kernels::cases,
        art::cases,
        real_art::cases,
        java_names::cases,
        guides::cases,
    ];
    modules.iter().flat_map(|cases| cases()).collect()
}

/// The stack of `chain.c`.
const CHAIN: &[&str] = &["inner", "middle", "outer", "main"];
