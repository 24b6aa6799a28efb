package eventlog

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"godel.dev/godel/internal/wire/natsbus"
)

// A backup is one line of JSON, and then JetStream's own snapshot of the log, which keeps each entry's
// sequence and time.
type backupHeader struct {
	Version int                    `json:"godel_log_backup"`
	Config  jetstream.StreamConfig `json:"config"`
	State   jetstream.StreamState  `json:"state"`
}

const (
	backupVersion = 1
	backupChunk   = 128 << 10
	// backupTimeout is for each chunk. After a restore's last one the server checks them all.
	backupTimeout = 10 * time.Minute
)

// BackUpLog writes the log as it is now, while it goes on being written, and returns its last sequence.
// The other streams can be made again from it.
func (b *Bus) BackUpLog(ctx context.Context, to io.Writer) (uint64, error) {
	chunks, err := b.conn.NATS().SubscribeSync(b.conn.NATS().NewInbox())
	if err != nil {
		return 0, err
	}
	defer func() { _ = chunks.Unsubscribe() }()
	if _, err := b.conn.Stream(ctx, LogStream); err != nil {
		return 0, fmt.Errorf("open %s: %w", LogStream, err)
	}
	header := backupHeader{Version: backupVersion}
	request := fmt.Appendf(nil, `{"deliver_subject":%q,"no_consumers":true,"chunk_size":%d}`, chunks.Subject, backupChunk)
	if err := b.callAPI(ctx, "$JS.API.STREAM.SNAPSHOT."+LogStream, request, &header); err != nil {
		return 0, err
	}
	if err := json.NewEncoder(to).Encode(header); err != nil {
		return 0, err
	}
	for {
		waiting, cancel := context.WithTimeout(ctx, time.Minute)
		chunk, err := chunks.NextMsgWithContext(waiting)
		if cancel(); err != nil {
			return 0, fmt.Errorf("the backup broke off: %w", err)
		}
		if status := chunk.Header.Get("Status"); status != "" && status != "204" {
			return 0, fmt.Errorf("the backup broke off: %s %s", status, chunk.Header.Get("Description"))
		}
		if len(chunk.Data) == 0 {
			return header.State.LastSeq, nil
		}
		if _, err = to.Write(chunk.Data); err != nil {
			return 0, err
		}
		if chunk.Reply != "" {
			if err := chunk.Respond(nil); err != nil {
				return 0, err
			}
		}
	}
}

// RestoreLog makes the log from a backup, with this Bus's number of replicas, and returns its last
// sequence. It needs an account with no streams, since checkpoints and requests go by the log's sequences.
func (b *Bus) RestoreLog(ctx context.Context, from io.Reader) (uint64, error) {
	content := bufio.NewReaderSize(from, backupChunk)
	var header backupHeader
	if line, err := content.ReadSlice('\n'); err != nil || json.Unmarshal(line, &header) != nil || header.Version == 0 {
		return 0, errors.New("the input is not a backup of Godel's log")
	}
	if header.Version != backupVersion {
		return 0, fmt.Errorf("the backup has version %d and this Godel reads version %d; upgrade Godel", header.Version, backupVersion)
	}
	account, err := natsbus.Retry(ctx, b.conn, b.JetStream().AccountInfo)
	if err != nil {
		return 0, err
	}
	if account.Streams > 0 {
		return 0, errors.New("this NATS has Godel's streams already; restore into one with empty storage, before any service starts")
	}
	header.Config.Replicas = b.conn.Replicas()
	request, err := json.Marshal(map[string]any{"config": header.Config, "state": header.State})
	if err != nil {
		return 0, err
	}
	var upload struct {
		Subject string `json:"deliver_subject"`
	}
	if err := b.callAPI(ctx, "$JS.API.STREAM.RESTORE."+LogStream, request, &upload); err != nil {
		return 0, err
	}
	for chunk := make([]byte, backupChunk); ; {
		size, err := io.ReadFull(content, chunk)
		if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
			return 0, err
		}
		var restored jetstream.StreamInfo
		if err := b.callAPI(ctx, upload.Subject, chunk[:size], &restored); err != nil {
			return 0, err
		} else if size == 0 {
			return restored.State.LastSeq, b.MarkRestored(ctx, restored.State.LastTime)
		}
	}
}

// callAPI is for the calls that the client library lacks.
func (b *Bus) callAPI(ctx context.Context, subject string, request []byte, result any) error {
	ctx, cancel := context.WithTimeout(ctx, backupTimeout)
	defer cancel()
	reply, err := b.conn.NATS().RequestWithContext(ctx, subject, request)
	// In a cluster, a subject that one server has just named may not be known to ours yet. No one got
	// the request, so even a chunk may be sent again.
	for deadline := time.Now().Add(natsbus.ElectionTimeout); b.conn.IsClustered() && errors.Is(err, nats.ErrNoResponders) && time.Now().Before(deadline); {
		time.Sleep(20 * time.Millisecond)
		reply, err = b.conn.NATS().RequestWithContext(ctx, subject, request)
	}
	if err != nil || len(reply.Data) == 0 {
		return err
	}
	var refusal struct{ Error *jetstream.APIError }
	if json.Unmarshal(reply.Data, &refusal) == nil && refusal.Error != nil {
		return refusal.Error
	}
	return json.Unmarshal(reply.Data, result)
}
