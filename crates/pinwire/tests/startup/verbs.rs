use pinwire::{Builder, Transport};

use crate::harness::{Program, all_to_all, with_deadline};

#[test]
#[ignore = "needs an RDMA device"]
fn ranks_on_one_host_use_the_device_only_when_asked() {
    let run = |transport| {
        let body = |world: pinwire::Group| (all_to_all(&world).unwrap(), world.device().is_some());
        with_deadline(move || Builder::new().transport(transport).local(3, body).unwrap().remove(1))
    };
    assert_eq!(run(Some(Transport::Verbs)), ("verbs shm verbs".into(), true));
    assert_eq!(run(None), ("shm shm shm".into(), false));
}

#[test]
#[ignore = "boots guests"]
fn between_guests_a_broken_path_falls_back_only_if_the_transport_is_auto() {
    let program = Program::new(|| {
        let first = std::env::var("PINWIRE_RANK").is_ok_and(|rank| rank == "0");
        // A link-local IPv6 GID at one end cannot reach an IPv4 one at the other.
        let broken = Builder::new().gid_index(first.into());
        for (case, builder) in [
            ("whole", Builder::new().transport(None)),
            ("auto", broken.clone().transport(None)),
            ("named", broken.transport(Transport::Verbs)),
        ] {
            let world = builder.init()?;
            let outcome = all_to_all(&world).unwrap_or_else(|error| error.to_string());
            println!("{case}: {outcome}");
        }
        Ok(())
    });
    // Testing the whole workspace builds the command, one directory above the test programs.
    let command = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("pinwire");
    let output = program.start(&format!("{} soft-roce --hosts 2 --", command.display())).succeeds();
    for phrase in ["whole: shm verbs", "uses TCP instead of verbs", "auto: shm tcp"] {
        assert!(output.contains(phrase), "no {phrase:?} in:\n{output}");
    }
    let explains =
        |line: &str| line.contains("named: ") && line.contains("rxe0") && line.contains("GID");
    assert!(output.lines().any(explains), "{output}");
}
