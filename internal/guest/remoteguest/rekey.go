package remoteguest

// rekey is for a copy of a machine, whose connections were its original's. Commands keep their tags.
func (s *server) rekey(key []byte) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.key, s.rekeyed = key, true
	for conn := range s.guestConns {
		_ = conn.Close()
	}
}
