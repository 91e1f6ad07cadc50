// Package gputest holds the tests of the generated bindings that need a real GPU.
package gputest
