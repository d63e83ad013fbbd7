//! What the type system lets through, and what it stops.
//!
//! In `tests/refused`, a comment `//~ WORDS` stands above each line that must not compile. The words
//! are an error's code or our own text, since the compiler's wording changes with its version.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use crate::{checkout, read};

#[test]
fn classic_mistakes_do_not_compile_and_their_corrections_run() {
    let tests = checkout().join("testing/manual/tests").canonicalize().unwrap();
    let entries = fs::read_dir(tests.join("refused")).unwrap();
    let refused: Vec<PathBuf> = entries.map(|entry| entry.unwrap().path()).collect();
    let corrected = tests.join("accepted/corrected.rs");
    let package = write_package(refused.iter().chain([&corrected]));

    let run = cargo(&package, "run --bin corrected");
    assert!(run.status.success(), "{}", String::from_utf8_lossy(&run.stderr));

    // A check would miss the errors that arise only when a generic type is used.
    let build = cargo(&package, "build --keep-going --message-format short");
    let report = String::from_utf8(build.stderr).unwrap();
    refused.iter().for_each(|program| assert_fails_as_marked(program, &report));
}

fn write_package<'a>(programs: impl Iterator<Item = &'a PathBuf>) -> PathBuf {
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("mistakes");
    let bins: String = programs
        .map(|path| format!("[[bin]]\nname = {:?}\npath = {path:?}\n", path.file_stem().unwrap()))
        .collect();
    let manifest = format!(
        "package = {{ name = 'mistakes', edition = '2024' }}
         workspace = {{}}
         profile.dev.debug = false
         dependencies.pinwire.path = {:?}
         dependencies.pinwire-memory.path = {:?}
         {bins}",
        checkout().join("crates/pinwire"),
        checkout().join("crates/memory"),
    );
    fs::create_dir_all(&package).unwrap();
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::write(package.join("Cargo.lock"), read("Cargo.lock")).unwrap();
    package
}

fn cargo(package: &Path, arguments: &str) -> Output {
    let mut command = Command::new("timeout");
    command.args(["10m", env!("CARGO"), "--offline", "--color=never"]).args(arguments.split(' '));
    command.current_dir(package).env("CARGO_TARGET_DIR", package.join("target")).output().unwrap()
}

fn assert_fails_as_marked(program: &Path, report: &str) {
    let (source, name) = (read(program), program.to_str().unwrap());
    let errors: Vec<(usize, &str)> = report
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_once(':'))
        .filter(|(_, message)| message.contains(": error"))
        .map(|(number, message)| (number.parse().unwrap(), message))
        .collect();

    let mut marked = BTreeSet::new();
    for (line, next) in source.lines().zip(2..) {
        if let Some(words) = line.trim().strip_prefix("//~ ") {
            let is_met = errors.iter().any(|&(at, message)| at == next && message.contains(words));
            assert!(is_met, "{name}:{next} has no error that says {words:?}:\n{report}");
            marked.insert(next);
        }
    }
    assert!(!marked.is_empty(), "{name} marks no line");
    assert!(
        errors.iter().all(|(at, _)| marked.contains(at)),
        "{name} has other errors: {errors:?}"
    );
}
