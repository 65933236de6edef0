-- Records a step of a collation, if its lease still stands.
-- args: token, and one of: keys (Celery's, to go with the batch); collator (ARGV[3] is what came of it);
--       marks (ARGV[3] replaces those of the input files); finished, with table (the Parquet file's blob); error.
--       And uploaded (blobs that it has sent to Redis).
local FAILURE_LIMIT = 3
local lease = load_lease(args.token)
local batch = lease and load_batch(lease.batch)
if not lease or not is_current(lease, batch) then return reply({}) end
if not are_whole(args.uploaded) then
  release(lease, false)
  return reply({})
end
batch.changed = true

for _, key in ipairs(args.keys or {}) do call('SADD', batch_key(batch, 'keys'), key) end
if args.collator then call('HSET', batch_key(batch, 'collated'), args.collator, ARGV[3]) end
if args.marks then call('HSET', batch_key(batch, 'data'), 'files', ARGV[3]) end
local replaced
if args.error then
  batch.collation_failures = (batch.collation_failures or 0) + 1
  if batch.collation_failures < FAILURE_LIMIT then
    release(lease, false)
    return reply({accepted = true})
  end
  batch.collation_error = args.error
elseif args.finished then
  if batch.table and batch.table ~= args.table then
    replaced = batch.table
    drop_blob(batch, replaced)
  end
  batch.table, batch.table_revision = args.table, batch.revision
end
if args.error or args.finished then
  batch.collated, batch.collation = batch.revision, nil
  forget_lease(lease)
end
call('PUBLISH', P .. 'b:' .. batch.id, 'collated')
return reply({accepted = true, replaced = replaced})
