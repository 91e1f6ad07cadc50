// Package track knows what work is queued on each stream, what that work uses, and how far it has got.
package track
