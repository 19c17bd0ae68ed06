local seed = ...
local function tree(d) if d == 0 then return {} end return {tree(d - 1), tree(d - 1)} end
local function size(t) return t[1] and 1 + size(t[1]) + size(t[2]) or 1 end
local words = {}
for i = 1, 1500 do words[i] = string.format("%x-%d", (i * 2654435761 + seed) % 65521, i) end
table.sort(words, function(a, b) return a < b end)
local text, hits = table.concat(words, " "):gsub("(%x+)%-(%d+)", function(a, b) return b .. a:upper() end)
local point = setmetatable({}, {__index = function(_, k) return k * 0.5 end})
local sum = 0
for i = 1, 3000 do sum = sum + math.floor(point[i] + load("return " .. i % 5)()) end
return size(tree(10)) + hits + #text + sum
