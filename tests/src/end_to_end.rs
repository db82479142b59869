//! Runs the real binary on the real kernel, and judges its files by what other programs read in
//! them. `tools/test` installs those programs.

mod cases;
mod harness;

fn main() -> std::process::ExitCode {
    let mut arguments = libtest_mimic::Arguments::from_args();
    // Workloads that compete for CPUs would disturb each other's timing.
    arguments.test_threads.get_or_insert(1);
    libtest_mimic::run(&arguments, cases::all()).exit_code()
}
