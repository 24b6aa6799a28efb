package firecracker

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
)

// standIn serves the operations that the monitor may use, as Firecracker's API definition has them.
type standIn struct {
	sync.Mutex
	configured, started, paused bool
	saved                       savedState
	ram                         []byte
	disks                       map[string]*os.File
	connections                 []interface{ Close() error }
}

type savedState struct {
	MiB              int
	Arguments, Vsock string
	Drives           []drive
}

type drive struct {
	ID, Path string
	ReadOnly bool
}

// schema maps each field to its type or its permitted strings. A "!" marks a required field.
type schema map[string]any

type operation struct {
	afterBoot bool
	schema    schema
	run       func(*standIn, object) error
}

// operationsByRoute omits deprecated fields, so that using one fails.
var operationsByRoute = map[string]operation{
	"PUT /machine-config": {false, schema{"!vcpu_count": 0.0, "!mem_size_mib": 0.0, "smt": false, "track_dirty_pages": false}, (*standIn).putMachine},
	"PUT /boot-source":    {false, schema{"!kernel_image_path": "", "initrd_path": "", "boot_args": ""}, (*standIn).putBootSource},
	"PUT /vsock":          {false, schema{"!guest_cid": 0.0, "!uds_path": ""}, (*standIn).putVsock},
	"PUT /actions":        {false, schema{"!action_type": []string{"InstanceStart"}}, (*standIn).boot},
	"PUT /drives": {false, schema{
		"!drive_id": "", "!is_root_device": false, "!is_read_only": false, "!path_on_host": "",
		"cache_type": []string{"Unsafe", "Writeback"}, "io_engine": []string{"Sync", "Async"},
	}, (*standIn).putDrive},
	"PUT /snapshot/load": {false, schema{
		"!snapshot_path": "", "resume_vm": false,
		"!mem_backend": schema{"!backend_type": []string{"File"}, "!backend_path": ""},
	}, (*standIn).load},
	"PATCH /drives":        {true, schema{"!drive_id": "", "path_on_host": ""}, (*standIn).patchDrive},
	"PATCH /vm":            {true, schema{"!state": []string{"Paused", "Resumed"}}, (*standIn).patchVM},
	"PUT /snapshot/create": {true, schema{"!snapshot_path": "", "!mem_file_path": "", "snapshot_type": []string{"Full"}}, (*standIn).save},
}

func (s schema) check(body object) error {
	unknown := maps.Clone(body)
	for field, want := range s {
		name, required := strings.CutPrefix(field, "!")
		value, present := body[name]
		delete(unknown, name)
		var valid bool
		switch want := want.(type) {
		case schema:
			inner, _ := value.(object)
			valid = want.check(inner) == nil
		case []string:
			valid = slices.Contains(want, fmt.Sprint(value))
		default:
			valid = fmt.Sprintf("%T", value) == fmt.Sprintf("%T", want)
		}
		if !valid && (present || required) {
			return fmt.Errorf("missing or invalid field %s", name)
		}
	}
	if len(unknown) > 0 {
		return fmt.Errorf("unknown fields %v", unknown)
	}
	return nil
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.Lock()
	defer s.Unlock()
	err := s.handle(r)
	if err == nil {
		w.WriteHeader(http.StatusNoContent)
		return
	}
	fault, _ := json.Marshal(object{"fault_message": err.Error()})
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Content-Length", fmt.Sprint(len(fault)))
	w.WriteHeader(http.StatusBadRequest)
	_, _ = w.Write(fault)
	if r.URL.Path == "/snapshot/load" {
		_ = http.NewResponseController(w).Flush()
		os.Exit(1) //nolint:gocritic // The lock ends with the process.
	}
}

func (s *standIn) handle(r *http.Request) error {
	var body object
	if r.ContentLength <= 0 || json.NewDecoder(r.Body).Decode(&body) != nil {
		return errors.New("no JSON body of a stated length")
	}
	path := r.URL.Path
	if id, isDrive := strings.CutPrefix(path, "/drives/"); isDrive && id == body["drive_id"] {
		path = "/drives"
	}
	operation, known := operationsByRoute[r.Method+" "+path]
	if !known {
		return errors.New("invalid request method or path")
	}
	if operation.afterBoot != s.started {
		return errors.New("the operation is not supported in this state")
	}
	if err := operation.schema.check(body); err != nil {
		return err
	}
	defer func() { s.configured = true }()
	return operation.run(s, body)
}

func (s *standIn) putMachine(body object) error {
	if count := body["vcpu_count"].(float64); count < 1 || count > 32 {
		return errors.New("the number of vCPUs must be from 1 to 32")
	}
	s.saved.MiB = int(body["mem_size_mib"].(float64))
	return nil
}

func (s *standIn) putBootSource(body object) error {
	kernel, err := os.ReadFile(body["kernel_image_path"].(string))
	if err != nil || !bytes.HasPrefix(kernel, []byte("\x7fELF")) {
		return errors.Join(errors.New("invalid kernel"), err)
	}
	s.saved.Arguments, _ = body["boot_args"].(string)
	if path, given := body["initrd_path"].(string); given {
		_, err = os.ReadFile(path)
	}
	return err
}

func (s *standIn) putVsock(body object) error {
	if body["guest_cid"].(float64) < 3 {
		return errors.New("invalid CID")
	}
	s.saved.Vsock = body["uds_path"].(string)
	return s.listen()
}

func (s *standIn) putDrive(body object) error {
	added := drive{body["drive_id"].(string), body["path_on_host"].(string), body["is_read_only"].(bool)}
	s.saved.Drives = append(s.saved.Drives, added)
	return s.open(added)
}

func (s *standIn) patchDrive(body object) error {
	at := slices.IndexFunc(s.saved.Drives, func(d drive) bool { return d.ID == body["drive_id"] })
	path, given := body["path_on_host"].(string)
	if at < 0 || !given {
		return errors.New("no such drive, or nothing to change")
	}
	s.saved.Drives[at].Path = path
	return s.open(s.saved.Drives[at])
}

func (s *standIn) open(d drive) (err error) {
	mode := os.O_RDWR
	if d.ReadOnly {
		mode = os.O_RDONLY
		if err := checkUnchangeable(d.Path); err != nil {
			return err
		}
	}
	if s.disks == nil {
		s.disks = map[string]*os.File{}
	}
	s.disks[d.ID], err = os.OpenFile(d.Path, mode, 0)
	return err
}

// checkUnchangeable is the contract's rule for shared files, not Firecracker's.
func checkUnchangeable(path string) error {
	const writable = 2
	var status syscall.Stat_t
	if err := syscall.Stat(path, &status); err != nil {
		return err
	}
	if int(status.Uid) == os.Getuid() || syscall.Access(path, writable) == nil {
		return fmt.Errorf("%s could be changed from the jail", path)
	}
	return nil
}

func (s *standIn) boot(object) error {
	if s.saved.Arguments == "" || s.saved.MiB == 0 {
		return errors.New("no kernel or memory is configured")
	}
	s.ram, s.started = make([]byte, s.saved.MiB<<20), true
	fmt.Println("Command line:", s.saved.Arguments)
	return nil
}

func (s *standIn) patchVM(body object) error {
	s.paused = body["state"] == "Paused"
	return nil
}

func (s *standIn) save(body object) error {
	if !s.paused {
		return errors.New("the microVM is not paused")
	}
	for _, conn := range s.connections {
		_ = conn.Close()
	}
	state, err := json.Marshal(s.saved)
	return errors.Join(err,
		os.WriteFile(body["snapshot_path"].(string), state, 0o644),
		os.WriteFile(body["mem_file_path"].(string), s.ram, 0o644))
}

func (s *standIn) load(body object) error {
	if s.configured {
		return errors.New("a snapshot loads only into a fresh process")
	}
	statePath, ramPath := body["snapshot_path"].(string), body["mem_backend"].(object)["backend_path"].(string)
	state, err := os.ReadFile(statePath)
	if err != nil || json.Unmarshal(state, &s.saved) != nil {
		return errors.Join(errors.New("invalid snapshot"), err)
	}
	ram, err := os.Open(ramPath)
	if err != nil {
		return err
	}
	defer ram.Close()
	s.ram, err = syscall.Mmap(int(ram.Fd()), 0, s.saved.MiB<<20, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE)
	for _, d := range s.saved.Drives {
		err = errors.Join(err, s.open(d))
	}
	s.started, s.paused = true, body["resume_vm"] != true
	return errors.Join(err, checkUnchangeable(statePath), checkUnchangeable(ramPath), s.listen())
}
