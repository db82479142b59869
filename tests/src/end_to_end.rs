//! Runs the real binary on the real kernel, and judges its files by what other programs read in
//! them. `tools/test` installs those programs.

mod cases;
mod harness;

fn main() -> std::process::ExitCode {
    harness::run_all(cases::all())
}
