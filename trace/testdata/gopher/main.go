package main

var greeted = 40

//go:noinline
func greet(name string, scores []int, n int) int {
	greeted++
	return len(name) + scores[0] + n
}

func main() { greeted += greet("gopher", []int{3, 4}, greeted) }
