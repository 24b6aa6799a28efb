//go:build linux && amd64

package qemu

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"syscall"

	"godel.dev/godel/services/microvm-driver/internal/monitor"
)

const qmpSocket = "qmp"

type object = map[string]any

func mustJSON(value object) string {
	encoded, _ := json.Marshal(value)
	return string(encoded)
}

// qmp is a connection to QEMU's monitor.
type qmp struct {
	conn    *net.UnixConn
	replies *json.Decoder
}

func withQMP(ctx context.Context, machine monitor.Machine, use func(*qmp) error) error {
	conn, err := dial(ctx, machine, qmpSocket)
	if err != nil {
		return fmt.Errorf("QEMU is gone: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	q := &qmp{conn.(*net.UnixConn), json.NewDecoder(io.LimitReader(conn, 16<<20))}
	if err := q.run("qmp_capabilities", object{}, nil, nil); err != nil {
		return err
	}
	return use(q)
}

// run passes file along, and decodes into result. Either may be nil.
func (q *qmp) run(command string, arguments object, file *os.File, result any) error {
	var rights []byte
	if file != nil {
		rights = syscall.UnixRights(int(file.Fd()))
	}
	if _, _, err := q.conn.WriteMsgUnix([]byte(mustJSON(object{"execute": command, "arguments": arguments})), rights, nil); err != nil {
		return fmt.Errorf("QEMU did not take %s: %w", command, err)
	}
	for {
		var reply struct {
			Return json.RawMessage
			Error  *struct{ Desc string }
		}
		switch err := q.replies.Decode(&reply); {
		case err != nil:
			return fmt.Errorf("QEMU did not answer %s: %w", command, err)
		case reply.Error != nil:
			return fmt.Errorf("QEMU refused %s: %.300s", command, reply.Error.Desc)
		case reply.Return != nil && result != nil:
			return json.Unmarshal(reply.Return, result)
		case reply.Return != nil:
			return nil
		}
	}
}

func fileNode(machine monitor.Machine, slot int, name string, set int) object {
	return object{
		"driver": "file", "node-name": name, "filename": fmt.Sprint("/dev/fdset/", set), "locking": "off",
		"read-only": !machine.Writable[slot], "discard": "unmap", "drop-cache": false,
	}
}

func diskNode(machine monitor.Machine, slot int, file string) object {
	return object{"driver": "raw", "node-name": fmt.Sprint("disk", slot), "file": file, "read-only": !machine.Writable[slot], "discard": "unmap"}
}

// Swap changes the file under the device. Only of a writable one can the guest be told the new size.
func (q *QEMU) Swap(ctx context.Context, machine monitor.Machine, slot int) error {
	disk, err := openDisk(machine, slot)
	if err != nil {
		return err
	}
	defer disk.Close()
	return withQMP(ctx, machine, func(q *qmp) error {
		set := len(machine.Writable) + 1 + rand.IntN(1<<30)
		name := fmt.Sprint("file", set)
		if err := q.run("add-fd", object{"fdset-id": set}, disk, nil); err != nil {
			return err
		}
		if err := q.run("blockdev-add", fileNode(machine, slot, name, set), nil, nil); err != nil {
			return err
		}
		if err := q.run("blockdev-reopen", object{"options": []object{diskNode(machine, slot, name)}}, nil, nil); err != nil {
			return err
		}
		if !machine.Writable[slot] {
			return nil
		}
		size, err := disk.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		return q.run("block_resize", object{"node-name": fmt.Sprint("disk", slot), "size": size}, nil, nil)
	})
}

// Pause is as in the contract.
func (q *QEMU) Pause(ctx context.Context, machine monitor.Machine, paused bool) error {
	return withQMP(ctx, machine, func(q *qmp) error {
		return q.run(map[bool]string{true: "stop", false: "cont"}[paused], object{}, nil, nil)
	})
}
