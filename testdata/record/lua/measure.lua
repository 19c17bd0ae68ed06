-- The input that tools/pgo-loop times. It shares no code with train.lua.

local function queens(size, row, columns)
  if row > size then return 1 end
  local solutions = 0
  for column = 1, size do
    local free = true
    for earlier = 1, row - 1 do
      local distance = columns[earlier] - column
      if distance == 0 or math.abs(distance) == row - earlier then
        free = false
        break
      end
    end
    if free then
      columns[row] = column
      solutions = solutions + queens(size, row + 1, columns)
    end
  end
  return solutions
end

local function insert(node, key)
  if not node then return { key = key } end
  if key < node.key then node.left = insert(node.left, key) else node.right = insert(node.right, key) end
  return node
end

local function height(node)
  return node and 1 + math.max(height(node.left), height(node.right)) or 0
end

local function search_tree(count)
  local root
  for i = 1, count do root = insert(root, i * 7919 % 100003) end
  return height(root)
end

local function mandelbrot(size)
  local inside = 0
  for pixel = 0, size * size - 1 do
    local cr, ci, r, i, steps = pixel % size * 3 / size - 2, pixel // size * 2 / size - 1, 0.0, 0.0, 0
    while steps < 50 and r * r + i * i < 4.0 do r, i, steps = r * r - i * i + cr, 2 * r * i + ci, steps + 1 end
    if steps == 50 then inside = inside + 1 end
  end
  return inside
end

local function parse_records(count)
  local lines, total = {}, 0
  for i = 1, count do lines[#lines + 1] = "id" .. i .. "=" .. i * 31 % 977 end
  for _, line in ipairs(lines) do
    local key, value = line:match("^(%a+%d+)=(%d+)$")
    total = total + #key:gsub("%d", "") + tonumber(value)
  end
  return total
end

for _ = 1, 2 do
  print(queens(8, 1, {}), search_tree(20000), mandelbrot(150), parse_records(25000))
end
