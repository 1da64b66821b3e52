package armtest

import (
	"testing"

	"github.com/backstep-dev/backstep/test/armguest"
)

func TestMain(m *testing.M) { armguest.Main(m) }

// cases returns them all, or with -short only the first n.
func cases[T any](n int, all ...T) []T {
	if testing.Short() {
		return all[:n]
	}
	return all
}
