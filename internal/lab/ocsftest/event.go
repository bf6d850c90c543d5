package ocsftest

// Event is a decoded line. What the line lacks is zero. Strings are as JSON
// gives them, so a byte that isn't UTF-8 reads `\xHH`.
type Event struct {
	// Line is the JSON itself.
	Line string `json:"-"`

	Time          int64  `json:"time"`
	ClassUID      int    `json:"class_uid"`
	ActivityID    int    `json:"activity_id"`
	SeverityID    int    `json:"severity_id"`
	ActionID      int    `json:"action_id"`
	DispositionID int    `json:"disposition_id"`
	StatusDetail  string `json:"status_detail"`
	Message       string `json:"message"`
	Count         uint64 `json:"count"`
	ExitCode      int    `json:"exit_code"`

	Metadata Metadata                       `json:"metadata"`
	Policy   struct{ Name, Version string } `json:"policy"`
	App      struct{ Name, UID string }     `json:"app"`
	Actor    Actor                          `json:"actor"`
	Unmapped Unmapped                       `json:"unmapped"`

	Process        Process                         `json:"process"`
	File           File                            `json:"file"`
	FileResult     File                            `json:"file_result"`
	Kernel         struct{ Name string }           `json:"kernel"`
	SrcEndpoint    Endpoint                        `json:"src_endpoint"`
	DstEndpoint    Endpoint                        `json:"dst_endpoint"`
	Query          struct{ Hostname, Type string } `json:"query"`
	ConnectionInfo ConnectionInfo                  `json:"connection_info"`
	Traffic        Traffic                         `json:"traffic"`

	PeripheralDevice struct{ Name, UID, Model string } `json:"peripheral_device"`
}

// String returns the event's line.
func (e Event) String() string { return e.Line }

// Metadata is an event's metadata.
type Metadata struct {
	UID         string   `json:"uid"`
	EventCode   string   `json:"event_code"`
	Sequence    uint64   `json:"sequence"`
	Labels      []string `json:"labels"`
	TenantUID   string   `json:"tenant_uid"`
	IsTruncated bool     `json:"is_truncated"`
}

// Actor is who acted.
type Actor struct {
	Process Process              `json:"process"`
	AppUID  string               `json:"app_uid"`
	Session struct{ UID string } `json:"session"`
	User    User                 `json:"user"`
}

// User is an account, or the value of the user label.
type User struct{ UID, Name string }

// Process is a process. Path is set for those in Ancestry, and File for the rest.
type Process struct {
	PID              uint32    `json:"pid"`
	UID              string    `json:"uid"`
	Name             string    `json:"name"`
	CmdLine          string    `json:"cmd_line"`
	Path             string    `json:"path"`
	File             File      `json:"file"`
	WorkingDirectory string    `json:"working_directory"`
	User             User      `json:"user"`
	ParentProcess    *Process  `json:"parent_process"`
	Ancestry         []Process `json:"ancestry"`
}

// File is a file.
type File struct {
	Path   string `json:"path"`
	Name   string `json:"name"`
	TypeID int    `json:"type_id"`
}

// Endpoint is one end of a flow.
type Endpoint struct {
	IP, Hostname string
	Port         int
}

// ConnectionInfo is a flow's direction and protocol.
type ConnectionInfo struct {
	DirectionID  int    `json:"direction_id"`
	ProtocolNum  int    `json:"protocol_num"`
	ProtocolName string `json:"protocol_name"`
}

// Traffic is what a flow carried.
type Traffic struct {
	BytesOut   uint64 `json:"bytes_out"`
	BytesIn    uint64 `json:"bytes_in"`
	PacketsOut uint64 `json:"packets_out"`
	PacketsIn  uint64 `json:"packets_in"`
}

// Unmapped is what OCSF has no attribute for.
type Unmapped struct {
	Sandbox                 struct{ ID, Instance string }
	Source, Rule, Operation string
	Reason, Cause, Limit    string
	LoginUser               string `json:"login_user"`
	Argv, Args              []string
	Compat                  bool
	Signal                  int
	Lost                    uint64
	AuditedAction           string `json:"audited_action"`
	AncestryTruncated       bool   `json:"ancestry_truncated"`
	ExitCode                int    `json:"exit_code"`
	ActorClaimedBy          string `json:"actor_claimed_by"`
	Device                  Device
	Manifest                Manifest
	Totals                  Totals
	Loss                    Loss
}

// Loss says where events were lost.
type Loss struct {
	Stage, Sink string
	OfNotices   bool `json:"of_notices"`
}

// Totals is what an end event counts.
type Totals struct {
	Events, Denied, Killed, Audited, Findings, Lost uint64
	EgressBytes                                     *uint64 `json:"egress_bytes"`
}

// Manifest is what a start or a change says confines the sandbox.
type Manifest struct {
	Boundary, Kernel, VMM string
	Devices               []Device
	Controls              []Control
	Uncovered             []string
}

// Control is one entry of a manifest.
type Control struct{ Name, Where, State, Reason string }

// Device is a PCI device, of an event or a manifest.
type Device struct {
	Address, ID string
	Group       uint32 `json:"iommu_group"`
	Problems    []string
}
