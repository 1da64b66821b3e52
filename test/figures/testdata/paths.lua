-- Shortest paths across a grid, with a binary heap.
local size, heap, distance = 650, {}, {}

local function push(entry)
  local at = #heap + 1
  while at > 1 and heap[at // 2].cost > entry.cost do
    heap[at], at = heap[at // 2], at // 2
  end
  heap[at] = entry
end

local function pop()
  local first, last, at = heap[1], table.remove(heap), 1
  while 2 * at <= #heap do
    local child = 2 * at
    if heap[child + 1] and heap[child + 1].cost < heap[child].cost then child = child + 1 end
    if heap[child].cost >= last.cost then break end
    heap[at], at = heap[child], child
  end
  if #heap > 0 then heap[at] = last end
  return first
end

push({cell = 0, cost = 0})
while #heap > 0 do
  local entry = pop()
  for _, step in ipairs({1, -1, size, -size}) do
    local cell = (entry.cell + step) % (size * size)
    if not distance[cell] then
      distance[cell] = entry.cost + cell * cell % 17 + 1
      push({cell = cell, cost = distance[cell]})
    end
  end
end
print(distance[size * size // 2])
