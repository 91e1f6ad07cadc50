// Package sys holds the Linux system calls that highlevel needs. On other
// systems they fail with errors.ErrUnsupported.
package sys
