use pinwire_bootstrap::Launcher;

use crate::support::{assert_fails, detect, environment};

const SLURM: &str = "SLURM_PROCID=1;SLURM_STEP_NUM_TASKS=4;SLURM_JOB_ID=7;SLURM_STEP_ID=2";

fn meeting_place(variables: &str) -> String {
    match detect(variables).unwrap() {
        Launcher::Manual(place) | Launcher::Torchrun(place) | Launcher::Slurm(place) => {
            format!("{} of {} at {}", place.rank, place.size, place.coordinator)
        }
        other => panic!("{other} has no coordinator"),
    }
}

#[test]
fn the_innermost_of_nested_launchers_wins() {
    let mut variables = String::new();
    for (more, launcher) in [
        ("SLURM_PROCID=0;SLURM_NTASKS=4", "none"),
        (&format!("{SLURM};SLURM_STEP_NODELIST=n1"), "srun"),
        ("PMIX_NAMESPACE=job;PMIX_RANK=0", "PMIx"),
        ("PMI_FD=9;PMI_RANK=0;PMI_SIZE=2", "PMI-1"),
        ("RANK=0;WORLD_SIZE=2;MASTER_ADDR=n1", "torchrun"),
        ("PINWIRE_RANK=0;PINWIRE_SIZE=2;PINWIRE_COORDINATOR=@a", "PINWIRE_RANK"),
    ] {
        variables = format!("{variables};{more}");
        assert_eq!(detect(&variables).unwrap().to_string(), launcher);
    }
}

#[test]
fn a_launcher_that_is_not_understood_never_makes_groups_of_one() {
    for sign in
        ["OMPI_COMM_WORLD_SIZE=4", "PMI_SIZE=2", "PMI_PORT=n1:9", "WORLD_SIZE=2", "PALS_RANKID=0"]
    {
        assert_fails(detect(sign), &[sign.split('=').next().unwrap(), "PINWIRE_COORDINATOR"]);
        assert_eq!(
            detect(&format!("{sign};PINWIRE_RANK=0;PINWIRE_SIZE=1")).unwrap(),
            Launcher::None
        );
    }
    let inside_a_step = format!("{SLURM};SLURM_STEP_NODELIST=n1;OMPI_COMM_WORLD_SIZE=64");
    assert_fails(detect(&inside_a_step), &["OMPI_COMM_WORLD_SIZE"]);
}

#[test]
fn a_missing_or_impossible_variable_is_named() {
    for (variables, phrase) in [
        ("PINWIRE_RANK=0", "PINWIRE_SIZE is not set"),
        ("PINWIRE_SIZE=2", "PINWIRE_RANK is not set"),
        ("PINWIRE_COORDINATOR=@a", "PINWIRE_RANK is not set"),
        ("PINWIRE_RANK=0;PINWIRE_SIZE=2", "PINWIRE_COORDINATOR is not set"),
        ("PINWIRE_RANK=2;PINWIRE_SIZE=2", "ranks run from 0 to 1"),
        ("RANK=0;WORLD_SIZE=2", "MASTER_ADDR is not"),
        ("RANK=first;WORLD_SIZE=2", "RANK is \"first\""),
        ("PMI_FD=9;PMI_RANK=0", "PMI_SIZE is not"),
        (SLURM, "SLURM_STEP_NODELIST is not"),
    ] {
        assert_fails(detect(variables), &[phrase]);
    }
}

#[test]
fn a_slurm_step_meets_on_its_first_node() {
    for (nodes, place) in [
        ("n[07-09,12],m1", "n07:27023"),
        ("rack[1-2]n[3,5]", "rack1n3:27023"),
        ("a,b[1-2]", "a:27023"),
        ("n1", "@pinwire-slurm-7000023"),
        ("n[1]", "@pinwire-slurm-7000023"),
    ] {
        let variables = format!("{SLURM};SLURM_STEP_NODELIST={nodes}");
        assert_eq!(meeting_place(&variables), format!("1 of 4 at {place}"));
    }
}

#[test]
fn the_first_task_of_the_first_node_listens_whatever_its_rank() {
    for (more, is_chair) in [
        ("SLURM_PROCID=0;SLURMD_NODENAME=n1;SLURM_LOCALID=0", true),
        ("SLURM_PROCID=0;SLURMD_NODENAME=n2;SLURM_LOCALID=0", false),
        ("SLURM_PROCID=2;SLURMD_NODENAME=n1;SLURM_LOCALID=0", true),
        ("SLURM_PROCID=3;SLURMD_NODENAME=n1;SLURM_LOCALID=1", false),
        ("SLURM_PROCID=0;SLURMD_NODENAME=n2;PINWIRE_COORDINATOR=n2:99", true),
    ] {
        let launcher = detect(&format!("{SLURM};SLURM_STEP_NODELIST=n[1-2];{more}")).unwrap();
        assert!(matches!(launcher, Launcher::Slurm(place) if place.is_chair == is_chair), "{more}");
    }
}

#[test]
fn torchrun_meets_beside_its_own_port_unless_told_where() {
    for (more, place) in [
        ("", "n1:22500"),
        ("LOCAL_WORLD_SIZE=4", "@pinwire-torchrun-29500"),
        ("PINWIRE_PORTS=4000-4100", "n1:4008"),
        ("PINWIRE_PORTS=29500-29599", "n1:29501"),
        ("PINWIRE_COORDINATOR=[FE80::1%enP2s0]:99", "[fe80::1%enP2s0]:99"),
        ("PINWIRE_COORDINATOR=n2:99", "n2:99"),
    ] {
        let variables = format!("RANK=3;WORLD_SIZE=4;MASTER_ADDR=n1;MASTER_PORT=29500;{more}");
        assert_eq!(meeting_place(&variables), format!("3 of 4 at {place}"));
    }
}

#[test]
fn what_is_left_of_an_outer_job_of_one_never_splits_a_larger_job() {
    let step = format!("{SLURM};SLURM_STEP_NODELIST=n1");
    let mpirun = "PMIX_NAMESPACE=job;PMIX_RANK=1;OMPI_COMM_WORLD_SIZE=4";
    for (outer, inner, larger) in [
        ("RANK=0;WORLD_SIZE=1", mpirun, "OMPI_COMM_WORLD_SIZE"),
        ("RANK=0;WORLD_SIZE=1", "PMI_FD=9;PMI_RANK=1;PMI_SIZE=4", "PMI_SIZE"),
        ("RANK=0;WORLD_SIZE=1;TORCHELASTIC_RUN_ID=none", mpirun, "OMPI_COMM_WORLD_SIZE"),
        ("PINWIRE_RANK=0;PINWIRE_SIZE=1;PINWIRE_COORDINATOR=@a", mpirun, "OMPI_COMM_WORLD_SIZE"),
        ("PINWIRE_RANK=0;PINWIRE_SIZE=1;PINWIRE_COORDINATOR=@a", "PBS_TASKNUM=2", "PBS_TASKNUM"),
        ("RANK=0;WORLD_SIZE=1", &step, "SLURM_STEP_NUM_TASKS"),
        ("PMI_FD=9;PMI_RANK=0;PMI_SIZE=1", mpirun, "OMPI_COMM_WORLD_SIZE"),
    ] {
        assert_fails(detect(&format!("{outer};{inner}")), &["a job of one rank", larger]);
    }
    for (more, launcher) in [
        ("PMIX_RANK=0;PMIX_NAMESPACE=slurm.pmix.6.2", "srun"),
        ("PMIX_RANK=0;PMIX_NAMESPACE=slurm.pmix.7.0", "srun"),
        ("PMIX_RANK=1;PMIX_NAMESPACE=slurm.pmix.7.2", "PMIx"),
    ] {
        assert_eq!(detect(&format!("{step};{more}")).unwrap().to_string(), launcher);
    }
}

#[test]
fn the_only_task_of_a_step_is_free_to_start_a_job_of_its_own() {
    let shell = "SLURM_PROCID=0;SLURM_STEP_NUM_TASKS=1;SLURM_JOB_ID=7;SLURM_STEP_ID=0;SLURM_STEP_NODELIST=n1";
    for (more, is_idle) in [
        ("", true),
        ("SLURM_STEP_ID=4294967290", true),
        ("SLURM_STEP_ID=-6", true),
        ("PMI_FD=9;PMI_RANK=0;PMI_SIZE=1", true),
        ("PMIX_RANK=0;PMIX_NAMESPACE=slurm.pmix.7.0", true),
        ("PMIX_RANK=0;PMIX_NAMESPACE=slurm.pmix.7.0;SLURM_STEP_NUM_TASKS=2", false),
        ("PMIX_RANK=0;PMIX_NAMESPACE=mpirun", false),
        ("PINWIRE_RANK=0;PINWIRE_SIZE=1;PINWIRE_COORDINATOR=@a", false),
    ] {
        let variables = format!("{shell};{more}");
        assert_eq!(
            detect(&variables).unwrap().is_idle(&environment(&variables)),
            is_idle,
            "{more}"
        );
    }
}

#[test]
fn a_task_of_blaunch_or_pbsdsh_is_refused_but_their_batch_scripts_run_alone() {
    for task in [
        "LSF_PM_TASKID=1;LSB_DJOB_NUMPROC=4",
        "PBS_TASKNUM=2",
        "PBS_TASKNUM=0000000A",
        "PBS_TASKNUM=40000001",
    ] {
        assert_fails(detect(task), &[task.split('=').next().unwrap(), "PINWIRE_COORDINATOR"]);
        assert_eq!(
            detect(&format!("{task};PINWIRE_RANK=0;PINWIRE_SIZE=1")).unwrap(),
            Launcher::None
        );
        let by_hand = format!("{task};PINWIRE_RANK=1;PINWIRE_SIZE=4;PINWIRE_COORDINATOR=n1:9");
        assert_eq!(meeting_place(&by_hand), "1 of 4 at n1:9");
    }
    for script in [
        "LSB_JOBID=7;LSB_DJOB_NUMPROC=4",
        "LSF_PM_TASKID=1;LSB_DJOB_NUMPROC=1",
        "PBS_TASKNUM=1;PBS_NODENUM=0;PBS_VNODENUM=0;PBS_NP=8",
    ] {
        assert_eq!(detect(script).unwrap(), Launcher::None);
    }
}
