//! The lists of stacks that bpftrace, bcc and DTrace print, as inputs.

use super::bad_input::refused;
use super::text_formats::{assert_folds, fold};
use crate::harness::{Sandbox, cases, repository};

cases![
    each_tools_list_gives_its_stacks,
    the_kernels_stack_is_innermost_wherever_it_is_printed,
    a_lone_number_is_a_key_or_the_count_of_an_empty_stack,
    each_map_is_an_event_and_offcputime_is_time,
    a_cut_list_is_read_in_part_and_a_bad_one_refused,
];

fn each_tools_list_gives_its_stacks(it: &Sandbox) {
    for (tool, expected) in [
        (
            "dtrace",
            "shop;shop+0x401020;main;0x104d08831;Cart::total(int, char) 70\n\
             shop;shop+0x401020;main;__read;sys_syscall;read 30\n",
        ),
        (
            "bcc",
            "shop;main;read;entry_SYSCALL_64_after_hwframe;vfs_read 30\n\
             worker 12;[unknown];main;Cart::total(int, char) 70\n",
        ),
        (
            "bpftrace",
            "shop;main;0x7f92eda4bb97;Cart::total[abi:cxx11]::{lambda()#1} 70\n\
             shop;main;read;entry_SYSCALL_64_after_hwframe;vfs_read 30\n\
             swapper/0;[truncated];[no stack] 5\n",
        ),
    ] {
        let file = repository().join(format!("fuzz/seeds/stacks/{tool}.txt"));
        assert_folds(it, &std::fs::read_to_string(file).unwrap(), "", expected);
    }
    assert_folds(it, "  submit_bio\n  kthread\n    36\n", "", "kthread;submit_bio 36\n");
    assert_folds(it, "  read\n  main\n    b'cat' [7]\n    2\n", "", "cat;main;read 2\n");

    // Folded stacks that were made from DTrace's are still folded stacks.
    it.write("folded", "From DTrace\n\na`main;a`f    12\nidle          3\n");
    assert_eq!(fold(it, "folded"), "a`main;a`f 12\nidle 3\n");
}

fn the_kernels_stack_is_innermost_wherever_it_is_printed(it: &Sandbox) {
    it.write(
        "list",
        "@[cat, \n    read+1\n    main+2\n, \n    vfs_read+3\n    el0t_64_sync+4\n]: 3\n",
    );
    assert_eq!(fold(it, "list"), "cat;main;read;el0t_64_sync;vfs_read 3\n");
    it.write("list", "    a`read\n    a`main\n\n    zfs`zfs_read\n    unix`sys_syscall\n      3\n");
    assert_eq!(fold(it, "list"), "main;read;sys_syscall;zfs_read 3\n");
}

fn a_lone_number_is_a_key_or_the_count_of_an_empty_stack(it: &Sandbox) {
    let frame = format!("{:14}a`f", "");
    let text =
        format!("\n{:17}\n\n{:9}\n\n{frame}\n{:17}\n{:17}\n{frame}\n{:17}\n", 5, 77, 1, 88, 2);
    it.write("list", text);
    assert_eq!(fold(it, "list"), "77;f 1\n88;f 2\n[truncated];[no stack] 5\n");
    it.write("list", format!("\n{frame}\n  {:50} {:16}\n", "cat", 4));
    assert_eq!(fold(it, "list"), "cat;f 4\n");
}

fn each_map_is_an_event_and_offcputime_is_time(it: &Sandbox) {
    it.write(
        "maps",
        "@bytes[\n    f+1\n]: 4096\n\n@calls[\n    g+1\n]: 2\n@sizes[a]:\n[1]  2 |@@|\n",
    );
    assert_eq!(fold(it, "maps"), "f 4096\n");
    assert_eq!(fold(it, "maps --event calls"), "g 2\n");

    let title = "Tracing off-CPU time (us) of all threads by kernel stack for 5 secs.";
    it.write(
        "waits",
        format!("{title}\n\n    schedule\n    -                a (7)\n        1500\n"),
    );
    assert_eq!(fold(it, "waits"), "a;schedule 1500\n");
    assert!(it.ok("./ringtap report waits").stdout.contains("1.50 ms of offcpu-time"));
}

fn a_cut_list_is_read_in_part_and_a_bad_one_refused(it: &Sandbox) {
    for text in ["@[\n    f+1\n]: 2\n@[\n    g+", "    a`f\n      2\n\n    a`g\n"] {
        it.write("cut", text);
        let run = it.ok("./ringtap convert cut -o folded:-").says("cut is cut short");
        assert_eq!(run.stdout, "f 2\n");
    }
    for (text, cause) in [
        ("@[\n    f+1\n]:\n[1]  2 |@@|\n", "line 3: a stack's value is a histogram"),
        ("@[\n    f+1\n]: count 3, average 1, total 4\n", "line 3: a stack's value is count 3"),
        ("@[\n    f+1\n@[\n    g+1\n]: 2\n", "line 3: the stack before it has no count"),
        ("    a`f\n value  ------------- Distribution ------------- count\n", "line 2: a stack's"),
        ("    a`f\n      2\n\n    a`g\n     -3\n", "line 5: a stack's value is -3"),
        ("    a`f\n      2\n\n    a`g\nwhat\n      3\n", "line 5: \"what\" is not"),
        ("read\nmain\n-                a (7)\n3\n", "line 3: the list has lost its indentation"),
    ] {
        it.write("bad", text);
        refused(it, "./ringtap convert bad -o perf.data").exits(1).says(cause);
    }
}
