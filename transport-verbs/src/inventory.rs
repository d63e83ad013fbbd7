//! What a host's RDMA devices say about themselves.

use std::fmt;
use std::net::Ipv6Addr;

/// An RDMA device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeviceInfo {
    /// Its name, such as `mlx5_0`.
    pub name: String,
    /// The protocols that it speaks.
    pub family: Family,
    /// Whether the kernel emulates it, as it does rxe.
    pub is_software: bool,
    /// The NUMA node that it is attached to, if the host has several.
    pub numa_node: Option<u32>,
    /// Its ports, or why it could not be asked.
    pub ports: Result<Vec<PortInfo>, String>,
}

/// The protocols that a device speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    /// InfiniBand's, over either link layer.
    InfiniBand,
    /// iWARP, whose queue pairs connect only through `rdma_cm`.
    Iwarp,
    /// One with no reliable connections, such as EFA or usNIC.
    Other,
}

/// One port of a device.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PortInfo {
    /// Its number, from 1.
    pub number: u8,
    /// Whether it can carry traffic.
    pub is_active: bool,
    /// What it is plugged into.
    pub link_layer: LinkLayer,
    /// The active MTU, in bytes.
    pub mtu: u32,
    /// The link's rate in Gb/s, or zero if unknown.
    pub gigabits: u32,
    /// Its address within an InfiniBand subnet.
    pub lid: u16,
    /// Whether packets need a global route header even within a subnet.
    pub needs_grh: bool,
    /// The most bytes that one work request may move.
    pub max_message: u32,
    /// The entries of its GID table that are in use.
    pub gids: Vec<Gid>,
    /// The InfiniBand partitions that it is in, as far as they had to be read to choose one.
    pub partitions: Vec<Partition>,
    /// The traffic class that the administrator has set for it.
    pub traffic_class: Option<u8>,
}

/// An entry of a port's table of partition keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    /// Its place in the table.
    pub index: u16,
    /// The partition's number, with the top bit set for a full member.
    pub key: u16,
}

/// What a port is plugged into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkLayer {
    /// An InfiniBand fabric.
    InfiniBand,
    /// Ethernet, which carries RoCE.
    Ethernet,
}

/// One of a port's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid {
    /// Its place in the port's table.
    pub index: u8,
    /// The protocol that it selects.
    pub kind: GidKind,
    /// Its 128 bits. RoCE maps IPv4 addresses into them.
    pub address: Ipv6Addr,
}

/// The protocol that a GID selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GidKind {
    /// Native InfiniBand.
    InfiniBand,
    /// RoCE v1, which does not cross routers.
    RoceV1,
    /// RoCE v2, over UDP.
    RoceV2,
}

impl fmt::Display for LinkLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl fmt::Display for GidKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::InfiniBand => "InfiniBand",
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
        })
    }
}

impl fmt::Display for Gid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GID {} ({}, {})", self.index, self.address.to_canonical(), self.kind)
    }
}
