package egress

// traffic is bytes that have come from hosts, and gone to them. The kernel counts them, which costs a transfer nothing.
type traffic struct{ received, sent int64 }

func (t *traffic) add(held *heldConn) {
	if held.route != nil {
		received, sent := bytesOf(held.Conn)
		t.received, t.sent = t.received+received, t.sent+sent
	}
}

// Traffic is what the sandbox has exchanged with hosts through this Sandbox.
func (s *Sandbox) Traffic() (received, sent int64) {
	s.lock.Lock()
	defer s.lock.Unlock()
	total := s.past
	for held := range s.held {
		total.add(held)
	}
	return total.received, total.sent
}
