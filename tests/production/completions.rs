//! `weir completions`, in a real bash.

use std::process::Command;

const PROGRAM: &str = env!("CARGO_BIN_EXE_weir");

/// What bash offers for the last word of `weir WORDS`.
fn offered(words: &[&str]) -> String {
    let script = r#"
        eval "$("$0" completions bash)"
        COMP_WORDS=(weir "$@") COMP_CWORD=$#
        _weir weir "${COMP_WORDS[$#]}" "${COMP_WORDS[$# - 1]}"
        echo "${COMPREPLY[*]}""#;
    let output = Command::new("bash").args(["-c", script, PROGRAM]).args(words).output().unwrap();
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

#[test]
fn bash_completes_commands_flags_and_values() {
    assert_eq!(offered(&["doc"]), "doctor");
    assert_eq!(offered(&["serve", "--mongo"]), "--mongodb-uri");
    assert_eq!(offered(&["completions", "z"]), "zsh");
}

#[test]
fn every_shell_gets_a_script_and_an_unknown_one_gets_the_list() {
    let run = |shell| Command::new(PROGRAM).args(["completions", shell]).output().unwrap();
    let refusal = String::from_utf8(run("csh").stderr).unwrap();
    for shell in ["bash", "elvish", "fish", "powershell", "zsh"] {
        assert!(String::from_utf8(run(shell).stdout).unwrap().contains("mongodb-uri"), "{shell}");
        assert!(refusal.contains(shell), "{refusal}");
    }
}
