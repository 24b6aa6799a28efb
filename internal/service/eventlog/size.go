package eventlog

import "context"

// Size is how many bytes the log takes.
func (b *Bus) Size(ctx context.Context) (int64, error) {
	state, err := b.state(ctx)
	return int64(state.Bytes), err
}
