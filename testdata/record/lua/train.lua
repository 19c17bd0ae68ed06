-- The training input of tools/pgo-loop. It shares no code with measure.lua.

local function fibonacci(n)
  if n < 2 then return n end
  return fibonacci(n - 1) + fibonacci(n - 2)
end

local function count_primes(limit)
  local composite, count = {}, 0
  for n = 2, limit do
    if not composite[n] then
      count = count + 1
      for multiple = n * n, limit, n do composite[multiple] = true end
    end
  end
  return count
end

local Vector = {}
Vector.__index = Vector
function Vector.new(x, y) return setmetatable({ x = x, y = y }, Vector) end
function Vector:plus(other) return Vector.new(self.x + other.x, self.y + other.y) end
function Vector:length() return math.sqrt(self.x * self.x + self.y * self.y) end

local function walk(steps)
  local position, total = Vector.new(0.0, 0.0), 0.0
  for step = 1, steps do
    position = position:plus(Vector.new(step % 7 - 3.0, step % 5 / 2 - 1.0))
    total = total + position:length()
  end
  return math.floor(total)
end

local function commonest_word(count)
  local words, frequency = {}, {}
  for i = 1, count do words[i] = string.format("w%x", i * i % 1009) end
  for word in table.concat(words, " "):gmatch("%w+") do frequency[word] = (frequency[word] or 0) + 1 end
  local ranking = {}
  for word, times in pairs(frequency) do ranking[#ranking + 1] = times .. ":" .. word:upper() end
  table.sort(ranking, function(a, b) return a > b end)
  return ranking[1]
end

for _ = 1, 20 do
  print(fibonacci(26), count_primes(300000), walk(60000), commonest_word(40000))
end
