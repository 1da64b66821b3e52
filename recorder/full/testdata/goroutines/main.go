// Goroutines that allocate, collect, sleep and are preempted.
package main

import (
	"fmt"
	"runtime"
	"time"
)

type tree struct{ left, right *tree }

func grow(depth int) *tree {
	if depth == 0 {
		return nil
	}
	return &tree{grow(depth - 1), grow(depth - 1)}
}

func (t *tree) size() int {
	if t == nil {
		return 0
	}
	return 1 + t.left.size() + t.right.size()
}

func main() {
	const workers = 8
	sizes := make(chan int)
	for range workers {
		go func() {
			total := 0
			for range 20 {
				total += grow(14).size()
				time.Sleep(time.Microsecond)
			}
			runtime.GC()
			sizes <- total
		}()
	}
	total := 0
	for range workers {
		total += <-sizes
	}
	fmt.Println(total)
}
