package filesync

import "io"

// Contents follow each other, one for each path asked for. Each is pieces with their lengths, a
// length of 0, and the outcome of reading it.

// send fails only if to does. progress may be nil.
func (f *folder) send(to encoder, paths []string, progress func(int)) error {
	for _, name := range paths {
		err := f.readPath(name, pieces{to, progress})
		to.number(0)
		to.outcome(outcomeOf(entry{}, err))
		// A write of nothing reports any earlier failure.
		if _, err := to.Write(nil); err != nil {
			return err
		}
	}
	return to.Flush()
}

type pieces struct {
	to       encoder
	progress func(int)
}

func (p pieces) Write(data []byte) (int, error) {
	if p.progress != nil {
		p.progress(len(data))
	}
	p.to.number(uint64(len(data)))
	return p.to.Write(data)
}

// receive reads one content to its end even if to fails, and then returns that failure.
func (f *folder) receive(from *decoder, to io.Writer, progress func(int)) (sent outcome, err error) {
	for {
		piece := f.buffer[:from.upTo(bufferSize)]
		if len(piece) == 0 {
			return from.outcome(), err
		}
		_, readErr := io.ReadFull(from.from, piece)
		if from.fail(readErr); err == nil {
			_, err = to.Write(piece)
		}
		if progress != nil {
			progress(len(piece))
		}
	}
}
