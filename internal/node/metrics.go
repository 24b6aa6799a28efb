package node

import (
	"context"
	"net/http"
	"sync"
	"time"

	"godel.dev/godel/internal/wire/httpapi"
	"godel.dev/godel/pkg/api"
	"godel.dev/godel/pkg/driver"
)

// Samples are taken only when someone asks, so that an idle sandbox costs nothing.
const (
	keptSamples    = 120
	sampleInterval = time.Second
)

type samples struct {
	mutex sync.Mutex
	taken []api.Sample
}

// metrics neither counts as use of the sandbox nor wakes it.
func (r request) metrics() error {
	s := r.sandbox
	s.samples.mutex.Lock()
	defer s.samples.mutex.Unlock()
	taken := s.samples.taken
	if !s.freezer.pauseOrdered.Load() && (len(taken) == 0 || time.Since(taken[len(taken)-1].Time) >= sampleInterval) {
		sample, err := s.sample(r.Context())
		if err != nil {
			return err
		}
		s.samples.taken = append(s.samples.taken[max(0, len(taken)+1-keptSamples):], sample)
	}
	return httpapi.WriteJSON(r.response, http.StatusOK, append([]api.Sample{}, s.samples.taken...))
}

func (s *sandbox) sample(ctx context.Context) (api.Sample, error) {
	ctx, cancel := context.WithTimeout(ctx, guestTimeout)
	defer cancel()
	guest, err := s.guest.await(ctx)
	if err != nil {
		return api.Sample{}, err
	}
	sample, err := guest.Sample(ctx)
	if err != nil {
		return api.Sample{}, err
	}
	if meter, ok := s.node.backend.driver.(driver.Meter); ok {
		if err := meter.Measure(ctx, s.record.get().Instance, &sample); err != nil {
			return api.Sample{}, err
		}
	}
	if proxy := s.network.opened.Load(); proxy != nil {
		sample.ReceivedBytes, sample.SentBytes = proxy.Traffic()
	}
	sample.Time = time.Now().UTC()
	return sample, nil
}
