// A test that fails now and then: two goroutines can both see the last seat, and both sell it.
package seats

import (
	"sync"
	"sync/atomic"
	"testing"
)

var seats atomic.Int32

func sell() {
	for seats.Load() > 0 {
		seats.Add(-1)
	}
}

func TestSeats(t *testing.T) {
	seats.Store(100000)
	var sellers sync.WaitGroup
	sellers.Go(sell)
	sellers.Go(sell)
	sellers.Wait()
	if left := seats.Load(); left != 0 {
		t.Errorf("%d seats are left", left)
	}
}
