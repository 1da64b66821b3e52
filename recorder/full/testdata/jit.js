// Hot enough to be compiled twice over, with garbage to collect and a timer.
const fib = (n) => (n < 2 ? n : fib(n - 1) + fib(n - 2));
const words = new Map();
for (let i = 0; i < 200000; i++) words.set(`w${(i * 7919) % 50021}`, { i, text: String(i) });
setTimeout(() => console.log(fib(32), words.size, /(\d+)-(\w+)/.exec("12-ab")[2]), 5);
