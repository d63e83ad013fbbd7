//! The choice of device, port and GID.

use std::cmp::Reverse;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use crate::error::{Error, ErrorKind};
use crate::inventory::{DeviceInfo, Family, Gid, GidKind, LinkLayer, PortInfo};

/// Overrides of the automatic choice.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Use only this device, or this port of it.
    pub device: Option<DeviceName>,
    /// Use only this entry of a port's GID table.
    pub gid_index: Option<u8>,
}

/// A device and perhaps a port, written `mlx5_0` or `mlx5_0:1`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceName {
    /// The device's name.
    pub name: String,
    /// The port's number, from 1.
    pub port: Option<u8>,
}

/// A port and the address to use on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Description {
    /// The device's name.
    pub device: String,
    /// Whether the kernel emulates the device.
    pub is_software: bool,
    /// The port, with its number, MTU and link layer.
    pub port: PortInfo,
    /// The address.
    pub gid: Gid,
}

/// The ports that can be used, best first: hardware, then InfiniBand, then near `numa_node`, then
/// fast. The link layer outranks nearness so that all ranks of a job settle on the same one.
///
/// There is at least one, or else an error that says why each was skipped.
pub fn choose(
    devices: &[DeviceInfo],
    options: &Options,
    numa_node: Option<u32>,
) -> Result<Vec<Description>, Error> {
    let (mut usable, mut skipped) = (Vec::new(), Vec::new());
    for device in devices {
        let ports = ports_of(device, options).unwrap_or_else(|reason| {
            skipped.push(format!("{} {reason}", device.name));
            &[]
        });
        for port in ports {
            match gid_of(port, options) {
                Ok(gid) => usable.push((device, port, gid)),
                Err(reason) => skipped.push(format!("{}:{} {reason}", device.name, port.number)),
            }
        }
    }
    if usable.is_empty() {
        return Err(no_device(options, &skipped));
    }
    usable.sort_by_key(|&(device, port, _)| {
        let is_far = numa_node.is_some() && device.numa_node != numa_node;
        let is_roce = port.link_layer == LinkLayer::Ethernet;
        (device.is_software, is_roce, is_far, Reverse(port.gigabits), &device.name)
    });
    let describe = |(device, port, gid): (&DeviceInfo, &PortInfo, Gid)| Description {
        device: device.name.clone(),
        is_software: device.is_software,
        port: port.clone(),
        gid,
    };
    Ok(usable.into_iter().map(describe).collect())
}

fn ports_of<'a>(device: &'a DeviceInfo, options: &Options) -> Result<&'a [PortInfo], String> {
    if options.device.as_ref().is_some_and(|wanted| wanted.name != device.name) {
        return Err("has another name".into());
    }
    match (device.family, &device.ports) {
        (Family::Iwarp, _) => Err("is an iWARP device, which needs rdma_cm".into()),
        (Family::Other, _) => Err("has no reliable connections (EFA and usNIC have none)".into()),
        (_, Err(reason)) => Err(format!("cannot be opened: {reason}")),
        (_, Ok(ports)) if ports.is_empty() => Err("has no ports".into()),
        (_, Ok(ports)) => Ok(ports),
    }
}

fn gid_of(port: &PortInfo, options: &Options) -> Result<Gid, String> {
    let wanted_port = options.device.as_ref().and_then(|wanted| wanted.port);
    if wanted_port.is_some_and(|wanted| wanted != port.number) {
        return Err("is another port".into());
    }
    if !port.is_active {
        return Err(match port.link_layer {
            LinkLayer::InfiniBand => "is down (check its cable and the subnet manager)".into(),
            LinkLayer::Ethernet => "is down (check its cable and its network interface)".into(),
        });
    }
    let Some(best) = port.gids.iter().min_by_key(|gid| (rank(gid), gid.index)) else {
        return Err("has no GID (give its network interface an address)".into());
    };
    let Some(index) = options.gid_index else { return Ok(*best) };
    port.gids.iter().find(|gid| gid.index == index).copied().ok_or_else(|| {
        let present: Vec<_> = port.gids.iter().map(Gid::to_string).collect();
        format!("has no GID {index}, only {}", present.join(", "))
    })
}

/// Lower is better: the further that an address is likely to reach.
fn rank(gid: &Gid) -> u8 {
    match (gid.kind, gid.address.to_canonical()) {
        (GidKind::InfiniBand, _) => 0,
        (GidKind::RoceV2, IpAddr::V4(address)) if !address.is_link_local() => 1,
        (GidKind::RoceV2, IpAddr::V6(address)) if !address.is_unicast_link_local() => 2,
        (GidKind::RoceV2, _) => 3,
        (GidKind::RoceV1, _) => 4,
    }
}

fn no_device(options: &Options, skipped: &[String]) -> Error {
    let wanted = options.device.as_ref().map(|name| format!(" named {name}")).unwrap_or_default();
    let found = if skipped.is_empty() {
        "libibverbs finds none; load the NIC's driver and install ibverbs-providers, \
         or run under `pinwire soft-roce`"
            .to_owned()
    } else {
        skipped.join("; ")
    };
    Error::new(ErrorKind::NoDevice, format!("no usable RDMA device{wanted}: {found}"))
}

impl FromStr for DeviceName {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let malformed = || {
            let message =
                format!("`{text}` is not a device such as mlx5_0, or mlx5_0:1 for port 1");
            Error::new(ErrorKind::Setting, message)
        };
        // `rdma link` prints a slash where UCX and NCCL take a colon.
        let (name, port) = match text.split_once([':', '/']) {
            Some((name, port)) => (name, Some(port.trim().parse().map_err(|_| malformed())?)),
            None => (text, None),
        };
        let name = name.trim();
        if name.is_empty() || name.contains([' ', ',']) || port == Some(0) {
            return Err(malformed());
        }
        Ok(Self { name: name.to_owned(), port })
    }
}

impl fmt::Display for DeviceName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Display for Description {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, port, gid, .. } = self;
        write!(f, "{device}:{}, {}, {gid}, MTU {}", port.number, port.link_layer, port.mtu)
    }
}
