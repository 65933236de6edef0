-- Drops the curves of points that are to start over, apart from done ones: `move` does that with their outcomes.
-- args: batch, page, offsets
local batch = live_batch(args.batch)
if not batch then return reply({}) end
local states = page_states(batch, args.page)
for _, offset in ipairs(args.offsets) do
  if string.sub(states, offset + 1, offset + 1) ~= 'd' then forget_curve(batch, args.page, offset) end
end
return reply({})
