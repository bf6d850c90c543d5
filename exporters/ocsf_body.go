package exporters

import (
	"math"
	"net/netip"
	"strconv"

	"github.com/palisade-sandbox/palisade/api"
)

// body writes the attributes that belong to the event's class.
func (o *ocsf) body(event *api.Event) {
	switch body := event.Body.(type) {
	case *api.Event_Exec:
		o.raw(`,"launch_type_id":3,"process":`)
		o.launched(body.Exec, event.Process)
	case *api.Event_Exit:
		code := int64(body.Exit.GetCode())
		if signal := body.Exit.GetSignal(); signal != 0 {
			code = 128 + int64(signal)
		}
		o.int(`,"exit_code":`, code)
		o.raw(`,"process":`)
		o.process(event.Process)
	case *api.Event_File:
		kind := fileType(body.File)
		o.file(`,"file":`, body.File.GetPath(), kind)
		if path := body.File.GetNewPath(); len(path) > 0 {
			o.file(`,"file_result":`, path, kind)
		}
	case *api.Event_Syscall:
		if isModuleLoad(event) {
			// The kernel asks for a verdict before it has read the module.
			o.raw(`,"driver":{"file":{"name":"unknown","type_id":0}}`)
		} else {
			o.text(`,"kernel":{"type_id":2,"name":`, body.Syscall.GetName())
			o.raw(`}`)
		}
	case *api.Event_Connection:
		o.connection(body.Connection)
	case *api.Event_Lookup:
		lookup := body.Lookup
		o.connection(&api.Connection{Source: lookup.GetSource(), Destination: lookup.GetResolver(), Protocol: lookup.GetProtocol()})
		o.bytes(`,"query":{"hostname":`, lookup.GetName())
		o.word(`,"class":"IN","type":`, queryTypeName(lookup.GetType()))
		o.raw(`}`)
	case *api.Event_Device:
		o.peripheral(body.Device.GetDevice())
	case *api.Event_Started, *api.Event_Ended:
		o.app(event.Sandbox)
	case *api.Event_Change:
		o.app(event.Sandbox)
		o.optional(`,"message":`, []byte(body.Change.GetDetail()))
	case *api.Event_Finding:
		o.text(`,"is_alert":true,"message":`, body.Finding.GetDetail())
		o.text(`,"finding_info":{"uid":`, event.Uid)
		o.word(`,"title":`, findingKinds.of(body.Finding.GetKind()))
		o.text(`,"desc":`, body.Finding.GetDetail())
		o.raw(`}`)
	}
}

func fileType(file *api.File) int64 {
	switch {
	case file.GetDirectory():
		return folder
	case file.GetOperation() == api.FileOperation_FILE_OPERATION_SYMLINK:
		return symbolicLink
	case file.GetOperation() == api.FileOperation_FILE_OPERATION_CONNECT:
		return localSocket
	default:
		return unknownFile // events don't tell a regular file from a device or a pipe
	}
}

func (o *ocsf) connection(c *api.Connection) {
	o.endpoint(`,"src_endpoint":`, c.GetSource())
	o.endpoint(`,"dst_endpoint":`, c.GetDestination())
	if c.GetInbound() {
		o.raw(`,"connection_info":{"direction_id":1`)
	} else {
		o.raw(`,"connection_info":{"direction_id":2`)
	}
	o.int(`,"protocol_num":`, int64(c.GetProtocol()))
	o.optional(`,"protocol_name":`, []byte(protocolName(c.GetProtocol())))
	o.raw(`}`)
	if t := c.GetTraffic(); t != nil {
		// OCSF counts "out" from the flow's source, and Traffic from the sandbox.
		bytesOut, bytesIn, packetsOut, packetsIn := t.BytesOut, t.BytesIn, t.PacketsOut, t.PacketsIn
		if c.Inbound {
			bytesOut, bytesIn, packetsOut, packetsIn = bytesIn, bytesOut, packetsIn, packetsOut
		}
		o.uint(`,"traffic":{"bytes":`, bytesOut+bytesIn)
		o.uint(`,"bytes_out":`, bytesOut)
		o.uint(`,"bytes_in":`, bytesIn)
		o.uint(`,"packets":`, packetsOut+packetsIn)
		o.uint(`,"packets_out":`, packetsOut)
		o.uint(`,"packets_in":`, packetsIn)
		o.raw(`}`)
	}
}

func (o *ocsf) endpoint(lead string, e *api.Endpoint) {
	o.raw(lead)
	if ip, ok := netip.AddrFromSlice(e.GetIp()); ok {
		o.raw(`{"ip":"`)
		o.buf = ip.AppendTo(o.buf)
		o.raw(`"`)
	} else {
		o.raw(`{"name":"unknown"`)
	}
	if port := e.GetPort(); port != 0 && port <= math.MaxUint16 {
		o.int(`,"port":`, int64(port))
	}
	o.optional(`,"hostname":`, e.GetHostname())
	o.raw(`}`)
}

// unmappedBody writes the part of the event's body that OCSF has no place for.
func (o *ocsf) unmappedBody(event *api.Event) {
	switch body := event.Body.(type) {
	case *api.Event_Exec:
		o.argv(body.Exec.GetArgv())
	case *api.Event_Exit:
		o.argv(event.Process.GetArgv())
		if signal := body.Exit.GetSignal(); signal != 0 {
			o.int(`,"signal":`, int64(signal))
		}
	case *api.Event_File:
		o.word(`,"operation":`, fileOperations.of(body.File.GetOperation()))
	case *api.Event_Syscall:
		o.syscall(body.Syscall)
	case *api.Event_Connection:
		if claimOf(event) != nil {
			o.raw(`,"actor_claimed_by":"guest"`)
		}
	case *api.Event_Device:
		o.pciDevice(`,"device":`, body.Device.GetDevice())
	case *api.Event_Started:
		o.manifest(body.Started.GetManifest())
	case *api.Event_Ended:
		o.ended(body.Ended)
	case *api.Event_Change:
		o.optional(`,"reason":`, []byte(body.Change.GetReason()))
		if manifest := body.Change.GetManifest(); manifest != nil {
			o.manifest(manifest)
		}
		if beat := body.Change.GetHeartbeat(); beat != nil {
			o.heartbeat(beat)
		}
	case *api.Event_Finding:
		if body.Finding.GetKind() == api.FindingKind_FINDING_KIND_LOSS {
			o.loss(body.Finding)
		}
		o.optional(`,"limit":`, []byte(body.Finding.GetLimit()))
	}
	o.optional(`,"login_user":`, []byte(callerOf(event).GetLoginUser()))
}

func (o *ocsf) argv(argv [][]byte) {
	o.raw(`,"argv":[`)
	for i, arg := range argv {
		o.bytes(comma(i), arg)
	}
	o.raw(`]`)
}

func (o *ocsf) syscall(call *api.Syscall) {
	if call.GetCompat() {
		o.raw(`,"compat":true`)
	}
	if len(call.GetArgs()) == 0 {
		return
	}
	// As strings, since few JSON readers keep all 64 bits of a number.
	o.raw(`,"args":[`)
	for i, arg := range call.Args {
		o.raw(comma(i))
		o.raw(`"0x`)
		o.buf = strconv.AppendUint(o.buf, arg, 16)
		o.raw(`"`)
	}
	o.raw(`]`)
}
