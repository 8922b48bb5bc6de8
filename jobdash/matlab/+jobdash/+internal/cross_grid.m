function [args, shape] = cross_grid(args, grid)
% Repeat each row of arguments for every combination of a struct's fields, added as last arguments.
% SHAPE has a dimension for the rows, unless there is one row with no arguments, and for each field.
  if ~isstruct(grid) || ~isscalar(grid) || isempty(fieldnames(grid))
    error('jobdash:usage', ['''grid'' takes a struct with the values of each argument, like ' ...
      'struct(''lr'', [0.1 0.01], ''seed'', 1:3). Put text in double braces: {{''a'', ''b''}}.']);
  end
  shape = [];
  if size(args, 2) > 0
    shape = size(args, 1);
  end
  for values = struct2cell(grid)'
    column = values{1};
    if ischar(column)
      column = {column};
    elseif ~iscell(column)
      column = num2cell(column);
    end
    [row, at] = ndgrid(1:size(args, 1), 1:numel(column));
    column = column(:);
    args = [args(row(:), :), column(at(:))]; %#ok<AGROW>
    shape(end + 1) = numel(column); %#ok<AGROW>
  end
  shape(end + 1:2) = 1;
end
