// Package track knows what work is queued on each stream, what that work uses, and how far it has
// got. From that it orders the work of different streams, follows failures through the data, and
// tells when something can be released. docs/architecture.md explains the design.
//
// It sees the driver only through [Driver], and the driver's graphs only through [Recording].
//
//	queue, progress, wait   a stream; its batches and the events that mark them; waiting for a point
//	active, room            which of a GPU's queues are busy; waiting for room in one
//	work                    queueing one piece of work: Begin, Use, Order, the driver's call, End
//	order, ranges, barrier  what that work must wait for, the index that finds it, and the waits that would deadlock
//	risk, doubt             work that can fail, and what depends on it
//	span, spoil             the doubts on some bytes, and how work spreads them
//	hostfunc                Go functions as work
//	resource, uses, holds   the lifetime of anything that work uses, and who is using it
//	memory, orphan          the bytes that several resources can name; copies whose caller has gone
//	graph, capture          what a graph uses, and the queues that record it
//	points                  a set of points, one for each queue
//	closer                  a Close that runs once
package track
