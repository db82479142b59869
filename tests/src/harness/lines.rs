//! Source lines, as addr2line and Perfetto see them.

use std::collections::BTreeMap;

use super::{Sandbox, sql, tool};

/// A function, a file and a line, innermost first, by address.
pub type Lines = BTreeMap<u64, Vec<(String, String, u32)>>;

/// Code that belongs to no line has a file in some readers, and none in others.
fn place_of(function: &str, file: &str, number: &str) -> (String, String, u32) {
    let number = number.parse().unwrap_or(0);
    (function.to_owned(), if number > 0 { file } else { "" }.to_owned(), number)
}

impl Sandbox {
    pub fn addr2line(&self, file: &str, addresses: impl IntoIterator<Item = u64>) -> Lines {
        self.write(
            "addresses",
            addresses.into_iter().map(|it| format!("{it:x}\n")).collect::<String>(),
        );
        let text =
            self.ok(&format!("{} -afiCp -e '{file}' <addresses", tool("addr2line").display()));
        let mut lines = Lines::new();
        for entry in format!("\n{}", text.stdout).split("\n0x").skip(1) {
            let (address, rest) = entry.split_once(": ").unwrap();
            let places = rest.lines().filter_map(|line| {
                let line = line.trim_start_matches(" (inlined by) ");
                let (function, place) = line.rsplit_once(" at ")?;
                let (file, number) = place.split(" (discriminator").next()?.rsplit_once(':')?;
                Some(place_of(function, file, number))
            });
            let places: Vec<_> = places.collect();
            if places.iter().any(|it| it.2 > 0) {
                lines.insert(u64::from_str_radix(address, 16).unwrap(), places);
            }
        }
        lines
    }

    /// Every frame in `program`, with lines or without. Also checks that the import had no error.
    pub fn lines_in_trace(&self, trace: &str, program: &str) -> Lines {
        let query = format!(
            "select 0, name, '', 0 from stats where value > 0 and severity != 'info'
               and name != 'perf_cpu_lost_records'
             union all
             select rel_pc, symbol.name, source_file, line_number
               from stack_profile_frame frame
               join stack_profile_mapping mapping on mapping.id = frame.mapping
               left join stack_profile_symbol symbol using (symbol_set_id)
               where mapping.name glob '*/{program}' group by rel_pc, symbol.id"
        );
        let mut lines = Lines::new();
        for row in sql(&self.path(trace), &query) {
            assert_ne!(row[0], "0", "importing {trace}: {}", row[1]);
            let place = (row[1] != "[NULL]").then(|| place_of(&row[1], &row[2], &row[3]));
            lines.entry(row[0].parse().unwrap()).or_default().extend(place);
        }
        lines
    }
}
