package table

// ChannelKind is a way to reach a guest's sensor.
type ChannelKind string

// The kinds of channel.
const (
	// Serial is the Unix socket of a virtio-serial port.
	Serial ChannelKind = "virtio-serial"
	// HybridVsock is a Unix socket on which the VMM connects to the guest's vsock ports.
	HybridVsock ChannelKind = "hybrid-vsock"
	// Socket is either of those.
	Socket ChannelKind = "socket"
	// Vsock is the host kernel's own.
	Vsock ChannelKind = "vsock"
)

// GuestChannel leads to a guest's sensor. The zero value is none.
type GuestChannel struct {
	Kind ChannelKind `json:"kind"`
	// Path names the Unix socket, in the root of the process RootPID unless that is 0.
	Path    string `json:"path,omitempty"`
	RootPID int    `json:"rootPid,omitempty"`
	// CID is the guest's address, for Vsock.
	CID uint32 `json:"cid,omitempty"`
}

// VMMFiles are a VMM's own, as resolved paths in its root. A directory comes with all below it.
type VMMFiles struct {
	Read  []string `json:"read,omitempty"`
	Write []string `json:"write,omitempty"`
	// Prefixes start the names of more that it may write or connect to, as a hybrid vsock's ports do.
	Prefixes []string `json:"prefixes,omitempty"`
	// Jailed is set if its root holds nothing but its own.
	Jailed bool `json:"jailed,omitempty"`
}

// DeviceNodes are the character devices through which an IOMMU group's devices are opened.
type DeviceNodes struct {
	Group uint32
	// Numbers are as stat gives them: the group's, and with iommufd each device's.
	Numbers []uint64
}
