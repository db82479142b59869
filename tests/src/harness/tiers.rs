//! Which run of `tools/test` includes which case. To move a case, move its line.

use std::fmt;

/// An entry is a module, or `module::case`, which overrides its module's entry.
/// A case without either is in the default tier.
pub const TIERS: Tiers = Tiers {
    // These need no emulator, browser, JVM, Go or ART, and take a few seconds each.
    quick: &[
        "advice",
        "apple_formats",
        "attaching",
        "bad_input",
        "containers",
        "converting",
        "debug_info",
        "events",
        "firefox",
        "formats",
        "frames",
        "gate",
        "generated_code",
        "long_runs",
        "overwritten",
        "periods",
        "no_tables",
        "permissions",
        "processes",
        "released",
        "remapped_code",
        "shaping",
        "stack_lists",
        "stacks",
        "stopping",
        "stripped",
        "text_formats",
        "top",
        "unsampled",
    ],
    // The slower cases of the modules above.
    default: &[
        "attaching::forky_is_whole_in_its_control_group",
        "processes::a_reused_pid_is_another_process",
        "processes::late_children_in_a_control_group_are_followed",
        "released::its_programs_build_against_todays_libraries_and_record",
        "shaping::hiding_agrees_with_pprof",
        "stacks::every_linker_gives_the_same_stacks",
    ],
    full: &[
        // ART's compilers take minutes to build.
        "java_names::arts_frames_are_hidden_beside_compiled_methods",
        "java_names::compact_dex_has_lines",
        "java_names::compiled_methods_have_lines_only_at_calls",
        "real_art::ahead_of_time_code_follows_the_call_graph",
        "real_art::deep_compiled_stacks_are_joined",
        "real_art::no_sample_has_the_name_of_a_freed_method",
        "real_art::the_compilers_follow_the_call_graph_on_32_bit_arm",
        "real_art::the_handler_of_sigsegv_is_joined_to_the_method_that_faulted",
        "real_art::the_interpreters_follow_the_call_graph_on_32_bit_arm",
        "real_art::the_jit_follows_the_call_graph",
        "real_art::the_jit_follows_the_call_graph_on_arm64",
        "real_art::thunks_lead_to_their_callers",
        // Each release of Go compiles its runtime anew.
        "go::go_and_c_call_each_other_in_the_releases_between",
        "go::go_and_c_call_each_other_on_arm64",
        "go::the_releases_between_have_names_and_lines",
        // Other versions of Python, and numpy.
        "python::a_free_threaded_and_an_old_python_get_one_line",
        "python::a_web_service_has_the_hottest_functions_that_py_spy_finds",
        "python::py_spy_agrees_on_the_versions_between",
        "python::the_call_graph_is_followed_on_arm64",
        "python::the_offsets_of_the_versions_between_are_too",
        "python::the_versions_between_follow_the_call_graph",
        // More releases of OpenJDK, and its slower cases.
        "hotspot::an_unknown_release_has_native_frames_and_a_note",
        "hotspot::arm64_follows_the_call_graph",
        "hotspot::deep_stacks_are_copied_or_joined",
        "hotspot::each_compiler_and_collector_follows_the_call_graph",
        "hotspot::javac_is_complete_and_agrees_with_jfr",
        "hotspot::jstack_agrees_in_each_release",
        "hotspot::the_releases_between_follow_the_call_graph",
        "hotspot::unloaded_classes_do_not_lend_their_names",
        // Runtimes that take 800 MB.
        "runtimes::dotnet_names_compiled_and_precompiled_methods",
        "runtimes::ruby_names_what_yjit_compiles_in_a_forked_child_too",
        // Other releases of Node, and its slower cases.
        "node::an_unknown_release_keeps_its_native_frames",
        "node::its_own_perf_map_agrees_in_the_releases_between",
        "node::the_call_graph_is_followed_on_arm64",
        "node::the_releases_between_follow_the_call_graph",
        "node::typescript_is_whole_and_agrees_with_its_own_profiler",
        // It writes two pages of the largest size.
        "page::a_page_that_is_full_drops_its_smallest_parts_and_says_so",
        // Other kernels.
        "android::larger_pages_and_a_bare_root_adbd_need_nothing_else",
        "android_releases::root_names_kernel_frames_without_bpf",
        "guest::the_oldest_debian_kernel_records",
        "waits::the_oldest_debian_kernel_names_wakers",
        // They step through thousands of instructions, or need simpleperf in the guest.
        "oracle_32_bit::every_instruction_of_other_builds_and_of_the_c_library_has_its_callers",
        "programs_32_bit::simpleperfs_raw_stacks_of_arm_are_unwound",
        // Every check on every release of Android.
        "android_releases::every_release_can_be_checked",
        "android_releases::every_release_finds_and_starts_the_app",
        "android_releases::every_release_gives_way_to_a_route_that_can_deliver",
        "android_releases::every_release_has_a_route_for_each_app",
        "android_releases::every_release_has_its_failures_told",
        // Emulated cases for which CI has no time.
        "android::ctrl_c_delivers_and_a_lost_connection_resumes",
        "android_input::what_a_phone_lacks_is_named",
        "android_releases::a_windows_desktop_moves_bytes_unchanged",
        "guest::a_cpu_that_returns_is_recorded_again",
        "guest::eight_cpus_are_shared_among_workers",
        "guest::hardware_raw_and_tracepoint_events_are_sampled",
        "guest::kernel_modules_have_names",
        "guest::samples_fall_inside_the_slices_of_a_real_system_trace",
        "guest::tuning_is_undone_and_throttling_is_told",
        "kernels::a_suspend_loses_no_cpu",
        "kernels::a_tracepoint_that_counts_nanoseconds_gives_one_sample_for_each_hit",
        "service::the_package_installs_on_a_fresh_debian_and_records",
        "service::the_units_capabilities_are_enough",
        "guides::a_rooted_phone_is_profiled",
        "guides::a_server_is_profiled_beside_a_trace",
        "guides::an_app_is_profiled",
    ],
};

/// Each tier includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Quick,
    Default,
    Full,
}

impl Tier {
    /// The tier that `tools/test` names in `RINGTAP_TIER`.
    pub fn of_this_run() -> Self {
        match std::env::var("RINGTAP_TIER").as_deref() {
            Ok("quick") => Self::Quick,
            Ok("default") | Err(_) => Self::Default,
            Ok("full") => Self::Full,
            Ok(other) => panic!("RINGTAP_TIER is {other:?}, and not quick, default or full"),
        }
    }

    pub fn command(self) -> &'static str {
        match self {
            Self::Quick => "tools/test --quick",
            Self::Default => "tools/test",
            Self::Full => "tools/test --full",
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&format!("{self:?}").to_lowercase())
    }
}

pub struct Tiers {
    pub quick: &'static [&'static str],
    pub default: &'static [&'static str],
    pub full: &'static [&'static str],
}

impl Tiers {
    pub fn of(&self, case: &str) -> Tier {
        self.listed(case).or_else(|| self.listed(module_of(case))).unwrap_or(Tier::Default)
    }

    fn listed(&self, entry: &str) -> Option<Tier> {
        let lists =
            [(Tier::Quick, self.quick), (Tier::Default, self.default), (Tier::Full, self.full)];
        lists.into_iter().find(|(_, list)| list.contains(&entry)).map(|(tier, _)| tier)
    }

    /// The entries that match none of `cases`, as after a case has been renamed.
    pub fn unknown_entries(&self, cases: &[&str]) -> Vec<&'static str> {
        let mut entries = [self.quick, self.default, self.full].concat();
        entries
            .retain(|entry| !cases.iter().any(|case| case == entry || module_of(case) == *entry));
        entries
    }
}

fn module_of(case: &str) -> &str {
    case.split("::").next().unwrap()
}
