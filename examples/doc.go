// Package examples holds one program in each folder. Each checks its own result,
// ends with the line PASSED, and exits with 77 where the machine cannot run it.
package examples
