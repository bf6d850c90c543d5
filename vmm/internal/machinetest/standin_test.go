package machinetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

// These variables change a stand-in.
const (
	// jailVariable names a directory to take as the root.
	jailVariable = "STANDIN_JAIL"
	// tapVariable names a tap to make and hold.
	tapVariable = "STANDIN_TAP"
	// faultVariable names one of faults.
	faultVariable = "STANDIN_FAULT"
)

// faults are what a VMM that has been taken over may do with a connection.
var faults = map[string]func(io.Writer){
	"silent": func(io.Writer) { select {} },
	"endless": func(w io.Writer) {
		_, err := io.WriteString(w, "HTTP/1.1 200 OK\r\nContent-Length: 99999999999\r\n\r\n")
		for block := strings.Repeat(" ", 4096); err == nil; {
			_, err = io.WriteString(w, block)
		}
	},
	"rubbish": func(w io.Writer) { _, _ = io.WriteString(w, "\x1b[2J\n") },
	"mistyped": func(w io.Writer) {
		_, _ = io.WriteString(w, "HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n{\"state\":1}")
	},
	"refusing": func(w io.Writer) { _, _ = io.WriteString(w, "HTTP/1.1 500 No\r\nContent-Length: 4\r\n\r\n\x1b[2J") },
	"inventive": func(w io.Writer) {
		_, _ = io.WriteString(w, "HTTP/1.1 200 OK\r\nContent-Length: 13\r\n\r\n{\"state\":\"x\"}")
	},
}

// standIn is the VM behind an API. One request is served at a time.
type standIn struct {
	mu     sync.Mutex
	state  string
	config json.RawMessage
}

func argument(name string) string {
	if i := slices.Index(os.Args, name); i >= 0 {
		return os.Args[i+1]
	}
	return ""
}

// serve says "ready" on its standard output once it listens. With no socket it only waits.
func (s *standIn) serve(socket string, api *http.ServeMux) error {
	if name := os.Getenv(tapVariable); name != "" {
		if err := holdTap(name); err != nil {
			return err
		}
	}
	if jail := os.Getenv(jailVariable); jail != "" {
		if err := errors.Join(unix.Chroot(jail), os.Chdir("/")); err != nil {
			return err
		}
	}
	if socket == "" {
		fmt.Println("ready")
		for {
			_ = unix.Pause()
		}
	}
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	fmt.Println("ready")
	return http.Serve(listener, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if fault := faults[os.Getenv(faultVariable)]; fault != nil {
			if connection, _, err := http.NewResponseController(w).Hijack(); err == nil {
				fault(connection)
			}
			return
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		api.ServeHTTP(w, r)
	}))
}

func holdTap(name string) error {
	fd, openErr := unix.Open("/dev/net/tun", unix.O_RDWR, 0)
	request, err := unix.NewIfreq(name)
	if err := errors.Join(openErr, err); err != nil {
		return err
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI)
	return unix.IoctlIfreq(fd, unix.TUNSETIFF, request)
}

// firecracker follows src/firecracker/swagger/firecracker.yaml.
func firecracker() error {
	s, api := &standIn{state: "Not started"}, http.NewServeMux()
	type resources struct {
		Boot   json.RawMessage   `json:"boot-source"`
		Drives []json.RawMessage `json:"drives"`
		NICs   []json.RawMessage `json:"network-interfaces"`
		Vsock  json.RawMessage   `json:"vsock"`
		MMDS   json.RawMessage   `json:"mmds-config"`
	}
	const noKernel = `{"kernel_image_path":"","initrd_path":null,"boot_args":null}`
	vm := resources{Boot: json.RawMessage(noKernel)}
	// change carries out a request that is valid, and is made at the right side of the boot.
	change := func(pattern string, booted bool, do func(body json.RawMessage) bool) {
		api.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			if booted == (s.state == "Not started") || !json.Valid(body) || !do(body) {
				http.Error(w, `{"fault_message":"not in this state, or not with this body"}`, http.StatusBadRequest)
				return
			}
			w.WriteHeader(http.StatusNoContent)
		})
	}
	change("PUT /boot-source", false, func(body json.RawMessage) bool { vm.Boot = body; return true })
	change("PUT /vsock", false, func(body json.RawMessage) bool { vm.Vsock = body; return true })
	change("PUT /mmds/config", false, func(body json.RawMessage) bool { vm.MMDS = body; return true })
	change("PUT /drives/{id}", false, func(body json.RawMessage) bool { vm.Drives = append(vm.Drives, body); return true })
	change("PUT /network-interfaces/{id}", false, func(body json.RawMessage) bool { vm.NICs = append(vm.NICs, body); return true })
	change("PUT /snapshot/load", false, func(json.RawMessage) bool { s.state = "Paused"; return true })
	change("PUT /actions", false, func(body json.RawMessage) bool {
		var action map[string]string
		if json.Unmarshal(body, &action) != nil || action["action_type"] != "InstanceStart" || string(vm.Boot) == noKernel {
			return false
		}
		s.state = "Running"
		return true
	})
	change("PATCH /vm", true, func(body json.RawMessage) bool {
		var wanted map[string]string
		_ = json.Unmarshal(body, &wanted) // it then has no state
		state, ok := map[string]string{"Paused": "Paused", "Resumed": "Running"}[wanted["state"]]
		if ok {
			s.state = state
		}
		return ok
	})
	api.HandleFunc("GET /{$}", func(w http.ResponseWriter, _ *http.Request) {
		_ = json.NewEncoder(w).Encode(map[string]string{"id": argument("--id"), "state": s.state, "vmm_version": "1.0.0", "app_name": "Firecracker"})
	})
	api.HandleFunc("GET /vm/config", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(vm) })
	return s.serve(argument("--api-sock"), api)
}

// cloudHypervisor follows vmm/src/api/openapi/cloud-hypervisor.yaml.
func cloudHypervisor() error {
	s, api := new(standIn), http.NewServeMux()
	api.HandleFunc("PUT /api/v1/vm.create", func(w http.ResponseWriter, r *http.Request) {
		s.config, _ = io.ReadAll(r.Body)
		s.state = "Created"
		w.WriteHeader(http.StatusNoContent)
	})
	for action, states := range map[string][2]string{
		"boot": {"Created", "Running"}, "pause": {"Running", "Paused"}, "resume": {"Paused", "Running"}, "shutdown": {"Running", "Created"},
	} {
		api.HandleFunc("PUT /api/v1/vm."+action, func(w http.ResponseWriter, _ *http.Request) {
			switch s.state {
			case "":
				w.WriteHeader(http.StatusNotFound)
			case states[0]:
				s.state = states[1]
				w.WriteHeader(http.StatusNoContent)
			default:
				w.WriteHeader(http.StatusMethodNotAllowed)
			}
		})
	}
	api.HandleFunc("GET /api/v1/vm.info", func(w http.ResponseWriter, _ *http.Request) {
		if s.state == "" {
			w.WriteHeader(http.StatusNotFound)
			return
		}
		_, _ = fmt.Fprintf(w, `{"config":%s,"state":%q,"memory_actual_size":0}`, s.config, s.state)
	})
	return s.serve(strings.TrimPrefix(argument("--api-socket"), "path="), api)
}
