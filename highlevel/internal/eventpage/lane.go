package eventpage

import "sync/atomic"

// lane counts the records of one stream at a time, so they are reached in order.
type lane struct {
	// word is what a stream waits for, to be at least a record's number. The GPU writes its low half:
	// the number of the last record reached. The high half is 0 until the lane is abandoned, and is
	// then the number of the first record that is lost. That ends every wait, and no late write can undo it.
	word   atomic.Uint64
	issued atomic.Uint32 // the number of the last record queued
	// judged is the number of the last record of which the producer has said whether the work before it failed.
	judged atomic.Uint32
	// The records from spoiltFrom to spoiltThrough are the latest run that came after a failure. The run before
	// it ended at spoiltBefore. Where that one began is forgotten, so all records up to its end count as spoilt.
	spoiltFrom, spoiltThrough, spoiltBefore atomic.Uint32
	_                                       uint32
}

// maxNumber keeps a lane's word positive, as the GPU's comparison needs.
const maxNumber = 1<<31 - 2

func (l *lane) usable() bool { return l.word.Load()>>32 == 0 && l.issued.Load() < maxNumber }
func (l *lane) idle() bool   { return uint32(l.word.Load()) >= l.issued.Load() }

// abandon gives up the records that are not both reached and judged, if there are any. The lane is then never used again.
func (l *lane) abandon() {
	for {
		word := l.word.Load()
		complete := min(uint32(word), l.judged.Load())
		if word>>32 != 0 || complete >= l.issued.Load() || l.word.CompareAndSwap(word, uint64(complete+1)<<32|word) {
			return
		}
	}
}

// judge and state touch the fields in opposite orders, so a reader never takes a spoilt record for sound.
func (l *lane) judge(number uint32, sound bool) {
	if !sound {
		if through := l.spoiltThrough.Load(); through == 0 || through != number-1 {
			l.spoiltBefore.Store(through)
			l.spoiltFrom.Store(number)
		}
		l.spoiltThrough.Store(number)
	}
	l.judged.Store(number)
}

func (l *lane) state(number uint32) State {
	word := l.word.Load()
	switch cutoff := uint32(word >> 32); {
	case cutoff != 0 && number >= cutoff:
		return Abandoned
	case word < uint64(number):
		return Pending
	case l.judged.Load() < number:
		return Unjudged
	case number <= l.spoiltThrough.Load() && (number >= l.spoiltFrom.Load() || number <= l.spoiltBefore.Load()):
		return Spoilt
	}
	return Reached
}
