//! OCaml's symbols: `caml`, the path of a module, a function's name, and a number that is unique.

/// As perf spells it, with the number, which alone tells one anonymous `fun` from another.
pub fn demangle(symbol: &str) -> Option<String> {
    let symbol = symbol.strip_prefix("caml")?;
    // Before OCaml 5.1, two underscores also stand between the module and the function.
    let (module, function) = symbol.split_once('.').or_else(|| symbol.split_once("__"))?;
    if !module.starts_with(|it: char| it.is_ascii_uppercase()) {
        return None;
    }
    let function = if symbol.contains('.') { function } else { &function.replace("__", ".") };
    Some(unescaped(&format!("{}.{function}", module.replace("__", "."))))
}

/// A byte that no assembler takes is written as `$` and two hexadecimal digits.
fn unescaped(name: &str) -> String {
    let mut parts = name.split('$');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let byte = part.get(..2).and_then(|digits| u8::from_str_radix(digits, 16).ok());
        match byte.filter(|it| !it.is_ascii_control()) {
            Some(byte) => bytes.extend([byte].iter().chain(&part.as_bytes()[2..])),
            None => bytes.extend(b"$".iter().chain(part.as_bytes())),
        }
    }
    String::from_utf8(bytes).unwrap_or_else(|_| name.to_owned())
}
