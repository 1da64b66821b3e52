package main

import (
	"flag"
	"fmt"
	"sync"
)

func square(n int) int {
	product := n * n
	return product
}

func work(id int, results chan<- int, done *sync.WaitGroup) {
	defer done.Done()
	first := square(id)
	second := square(first)
	results <- first + second
}

func report(total int) {
	fmt.Println("total", total)
}

func main() {
	results := make(chan int, 3)
	var done sync.WaitGroup
	for id := 1; id <= 3; id++ {
		done.Add(1)
		go work(id, results, &done)
	}
	done.Wait()
	total := <-results + <-results + <-results
	report(total)
}

func init() {
	flag.Parse()
	if flag.NArg() > 0 {
		fmt.Println("waiting")
		_, _ = fmt.Scanln()
	}
}
