//! What the type system lets through, and what it stops.

/// After a change of compiler, `TRYBUILD=overwrite` renews the expected messages.
#[test]
fn classic_mistakes_do_not_compile() {
    let programs = trybuild::TestCases::new();
    // With one program to run, trybuild builds them all, which generic checks need.
    programs.pass("tests/accepted/*.rs");
    programs.compile_fail("tests/refused/*.rs");
}
