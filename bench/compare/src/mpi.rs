//! The MPI peers. No one configuration is best at everything, so each that may be enters.

use crate::entrant::{Entrant, Role, Setup};
use crate::rows::{Fabric, Row};

#[derive(Clone, Copy)]
enum Library {
    DebianOpenMpi,
    OpenMpi,
    Mpich,
}

struct Peer {
    name: &'static str,
    library: Library,
    fabric: Fabric,
    /// Apart by spaces: Open MPI's `parameter=value`, or any `VARIABLE=value`.
    settings: &'static str,
    /// Whether it differs from the one before only in how it moves large messages.
    only_for_bulk: bool,
}

const fn shm(name: &'static str, library: Library, settings: &'static str) -> Peer {
    Peer { name, library, fabric: Fabric::Shm, settings, only_for_bulk: false }
}

const fn bulk(name: &'static str, library: Library, settings: &'static str) -> Peer {
    Peer { only_for_bulk: true, ..shm(name, library, settings) }
}

const fn tcp(name: &'static str, library: Library, settings: &'static str) -> Peer {
    Peer { fabric: Fabric::Tcp, ..shm(name, library, settings) }
}

const PEERS: &[Peer] = {
    use Library::{DebianOpenMpi, Mpich, OpenMpi};
    &[
        shm("debian", DebianOpenMpi, "pml=ob1 btl=self,vader"),
        bulk(
            "debian-copy",
            DebianOpenMpi,
            "pml=ob1 btl=self,vader btl_vader_single_copy_mechanism=none",
        ),
        shm("openmpi", OpenMpi, "pml=ob1 btl=self,sm"),
        bulk("openmpi-copy", OpenMpi, "pml=ob1 btl=self,sm smsc=^cma,knem,xpmem"),
        shm("ucx", OpenMpi, "pml=ucx btl=self UCX_TLS=self,sm"),
        bulk("ucx-copy", OpenMpi, "pml=ucx btl=self UCX_TLS=self,posix,sysv"),
        shm("mpich", Mpich, "MPIR_CVAR_CH4_CMA_ENABLE=1 UCX_TLS=self,sm"),
        bulk("mpich-copy", Mpich, "MPIR_CVAR_CH4_CMA_ENABLE=0 UCX_TLS=self,sm"),
        tcp("debian", DebianOpenMpi, "pml=ob1 btl=self,tcp"),
        tcp("openmpi", OpenMpi, "pml=ob1 btl=self,tcp"),
        tcp("ucx", OpenMpi, "pml=ucx btl=self UCX_TLS=self,tcp"),
        tcp("mpich-ofi", Mpich, "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ofi FI_PROVIDER=tcp"),
        tcp("mpich-ucx", Mpich, "MPIR_CVAR_NOLOCAL=1 MPIR_CVAR_CH4_NETMOD=ucx UCX_TLS=self,tcp"),
    ]
};

const LOOPBACK: &str = "UCX_NET_DEVICES=lo FI_TCP_IFACE=lo";
/// By default Open MPI uses UCX only where there is RDMA hardware.
const OPEN_MPI: &str = "pml_ucx_tls=any pml_ucx_devices=any btl_tcp_if_include=lo";
/// The largest message that every library sends eagerly.
const EAGER: usize = 1 << 10;

pub(crate) fn peers(setup: &Setup, row: &Row) -> Vec<Entrant> {
    let has_bulk = row.sizes.iter().any(|&size| size > EAGER);
    let suits = |peer: &&Peer| peer.fabric == row.fabric && (has_bulk || !peer.only_for_bulk);
    // MPICH never yields a core, so a crowded call takes it whole time slices, and a sweep hours.
    let ends = |peer: &&Peer| {
        !(matches!(peer.library, Library::Mpich) && row.is_sweep() && row.ranks > setup.cores.len())
    };
    PEERS.iter().filter(suits).filter(ends).filter_map(|peer| peer.enter(setup, row)).collect()
}

impl Peer {
    fn enter(&self, setup: &Setup, row: &Row) -> Option<Entrant> {
        let conda = |path| Some(setup.conda.as_ref()?.join(path));
        let (launcher, program) = match self.library {
            Library::DebianOpenMpi => ("mpirun.openmpi".into(), "mpi-debian"),
            Library::OpenMpi => (conda("openmpi/bin/mpirun")?, "mpi-openmpi"),
            Library::Mpich => (conda("mpich/bin/mpiexec.hydra")?, "mpi-mpich"),
        };
        let mut command = setup.command(row, launcher);
        let common = if let Library::Mpich = self.library {
            command.args(["-launcher", "fork", "-iface", "lo"]);
            ""
        } else {
            // The program pins itself, to the cores that every entrant gets.
            command.args(["--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]);
            command.env("OMPI_MCA_mpi_yield_when_idle", if row.ranks > 2 { "1" } else { "0" });
            OPEN_MPI
        };
        let settings =
            [LOOPBACK, common, self.settings].into_iter().flat_map(str::split_whitespace);
        for (name, value) in settings.filter_map(|setting| setting.split_once('=')) {
            let prefix = if name.starts_with(char::is_lowercase) { "OMPI_MCA_" } else { "" };
            command.env(format!("{prefix}{name}"), value);
        }
        Some(setup.launch((self.name, Role::Peer), row, command, program))
    }
}
