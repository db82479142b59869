//! Runs the real binary on the real kernel, and judges its files by what other programs read in
//! them. `tools/test` installs those programs.

mod cases;
mod harness;

fn main() -> std::process::ExitCode {
    let mut arguments = libtest_mimic::Arguments::from_args();
    arguments.test_threads.get_or_insert(2);
    let mut cases = cases::all();
    cases.sort_by_key(|case| case.kind() == "alone");
    libtest_mimic::run(&arguments, cases).exit_code()
}
